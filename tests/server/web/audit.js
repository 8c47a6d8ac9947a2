// Lists a page's faults, once the keyboard has marked all that it reached.
() => {
  const all = (selector) =>
    [...document.querySelectorAll(`main :is(${selector})`)].filter((it) => it.checkVisibility());
  const paint = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const rgba = (colour) => {
    paint.clearRect(0, 0, 1, 1);
    paint.fillStyle = colour;
    paint.fillRect(0, 0, 1, 1);
    return [...paint.getImageData(0, 0, 1, 1).data];
  };
  const linear = (part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4);
  const light = (colour) =>
    [0.2126, 0.7152, 0.0722].reduce((sum, share, at) => sum + share * linear(colour[at] / 255), 0.05);
  const behind = (it) => {
    const colour = rgba(getComputedStyle(it).backgroundColor);
    return colour[3] === 255 ? colour : behind(it.parentElement);
  };
  const contrast = (it) => {
    const style = getComputedStyle(it);
    const pair = [rgba(it.closest("svg") ? style.fill : style.color), behind(it)].map(light);
    return Math.max(...pair) / Math.min(...pair);
  };
  const hasText = (it) => [...it.childNodes].some((node) => !node.tagName && node.data?.trim());
  const faults = {
    unreached: all("a[href], button, input, select, textarea, summary").filter(
      (it) => it.tabIndex >= 0 && !it.reached,
    ),
    nameless: all("input, select, textarea").filter((it) => !it.labels.length && !it.ariaLabel),
    faint: all("*").filter((it) => hasText(it) && contrast(it) < 4.5),
    "too wide": document.documentElement.scrollWidth > innerWidth ? [document.body] : [],
  };
  return Object.entries(faults).flatMap(([fault, found]) =>
    found.map((it) => `${fault}: ${it.outerHTML.slice(0, 200)}`),
  );
}
