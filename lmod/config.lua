-- Where the Lmod hook reports. With both ways set, rsyslog takes what the daemon does not.
return {
    -- The daemon's modules.listen, as { host = "10.0.0.1", port = 9818 }. The host must be a numeric address.
    daemon = nil,
    -- The uid that the daemon runs as. With it, nobody else can open a report.
    daemon_uid = nil,
    munge_socket = "/run/munge/munge.socket.2",
    -- The socket of rsyslog/node.conf.
    syslog_socket = "/run/jobfit-modules/log",
    -- The longest that a command waits, for both ways together.
    deadline_milliseconds = 40,
}
