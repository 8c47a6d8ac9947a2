"""A folder that is a registry for Python, Node, Rust and Go when it is served over HTTP.

Each has the packages `oldlib` and `newlib`, which give their name in capitals.
"""

import base64
import hashlib
import io
import json
import tarfile
import zipfile


def publish(root, url):
    for name in ("oldlib", "newlib"):
        for files in (_wheel(name), _npm(name, url), _crate(name, url), _module(name)):
            for path, content in files.items():
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (root / path).write_bytes(content.encode() if isinstance(content, str) else content)


def _wheel(name):
    info, file = f"{name}-1.0.dist-info", f"{name}-1.0-py3-none-any.whl"
    files = {
        f"{name}.py": f"NAME = {name.upper()!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    page = f'<!DOCTYPE html><a href="{file}">{file}</a>'
    return {f"simple/{name}/{file}": _zip(files), f"simple/{name}/index.html": page}


def _npm(name, url):
    manifest = {"name": name, "version": "1.0.0"}
    code = f"module.exports = {name.upper()!r}\n"
    data = _tar({"package/package.json": json.dumps(manifest), "package/index.js": code})
    dist = {
        "tarball": f"{url}/npm/{name}-1.0.0.tgz",
        "shasum": hashlib.sha1(data).hexdigest(),
        "integrity": f"sha512-{base64.b64encode(hashlib.sha512(data).digest()).decode()}",
    }
    page = {
        "name": name,
        "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": manifest | {"dist": dist}},
        "time": {"1.0.0": "2020-01-01T00:00:00.000Z"},
    }
    return {f"npm/{name}": json.dumps(page), f"npm/{name}-1.0.0.tgz": data}


def _crate(name, url):
    data = _tar(
        {
            f"{name}-1.0.0/Cargo.toml": f'[package]\nname = "{name}"\nversion = "1.0.0"\n',
            f"{name}-1.0.0/src/lib.rs": f'pub const NAME: &str = "{name.upper()}";\n',
        }
    )
    row = {"name": name, "vers": "1.0.0", "deps": [], "features": {}}
    row["cksum"] = hashlib.sha256(data).hexdigest()
    return {
        "crates/config.json": json.dumps({"dl": f"{url}/crates/files"}),
        f"crates/{name[:2]}/{name[2:4]}/{name}": json.dumps(row),
        f"crates/files/{name}/1.0.0/download": data,
    }


def _module(name):
    module, at = f"example.invalid/{name}", f"go/example.invalid/{name}/@v"
    files = {
        f"{module}@v1.0.0/go.mod": f"module {module}\n",
        f"{module}@v1.0.0/lib.go": f'package {name}\n\nconst Name = "{name.upper()}"\n',
    }
    return {
        f"{at}/list": "v1.0.0\n",
        f"{at}/v1.0.0.info": '{"Version": "v1.0.0"}',
        f"{at}/v1.0.0.mod": f"module {module}\n",
        f"{at}/v1.0.0.zip": _zip(files),
    }


def _zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return buffer.getvalue()


def _tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()
