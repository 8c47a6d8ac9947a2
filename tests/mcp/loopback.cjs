// The reference servers listen on every interface, and have no setting for it.
const { Server } = require("net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  // Naming a host makes Node bind later, and the suite reads the port at once.
  const handle = require("net")._createServerHandle("127.0.0.1", Number(port), 4);
  return listen.call(this, handle, ...rest.filter((each) => typeof each === "function"));
};
