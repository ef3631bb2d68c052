# shellcheck shell=sh
# What the deb and the rpm both do. Neither touches a script that a scheduler loads: those are copies that
# `jobfit setup` made, and without the daemon they let jobs through.

was_running=/run/jobfit-was-running

has_systemd() {
    [ -d /run/systemd/system ]
}

add_user() {
    getent group jobfit >/dev/null || groupadd --system jobfit
    getent passwd jobfit >/dev/null || useradd --system --gid jobfit --home-dir /var/lib/jobfit \
        --no-create-home --shell /usr/sbin/nologin --comment jobfit jobfit
    [ -d /var/lib/jobfit ] || install -d -m 750 -o jobfit -g jobfit /var/lib/jobfit
}

# The daemon starts processes all the time, which must not be of another release than itself.
stop_for_upgrade() {
    if has_systemd && systemctl --quiet is-active jobfit.service; then
        touch $was_running
        systemctl stop jobfit.service
    fi
}

start_if_it_was_running() {
    has_systemd || return 0
    systemctl daemon-reload
    if [ -e $was_running ]; then
        rm $was_running
        systemctl start jobfit.service || echo "jobfit did not start, so jobs go through unchanged: see journalctl -u jobfit" >&2
    fi
}

say_what_is_next() {
    echo "jobfit: run 'jobfit setup slurm' or 'jobfit setup htcondor' to see what this site needs."
}

stop_for_good() {
    if has_systemd; then
        systemctl --quiet disable --now jobfit.service || true
    fi
    rm -f /etc/systemd/system/multi-user.target.wants/jobfit.service
    echo "jobfit: new jobs now go through unchanged. Booked jobs still need their nodes' agents."
    echo "jobfit: the store in /var/lib/jobfit, and what 'jobfit setup' wrote for the scheduler, are kept."
    echo "jobfit: on HTCondor, enforced jobs go on waiting a few seconds until 99-jobfit.conf is deleted."
}

# Its jobs run on meanwhile, and it takes them up again.
restart_agent_if_it_runs() {
    has_systemd || return 0
    systemctl daemon-reload
    systemctl try-restart jobfit-agent.service ||
        echo "jobfit-agent did not start, so nothing is booked here: see journalctl -u jobfit-agent" >&2
}

# It needs the controller, which may be gone. That must not leave the package half removed.
# Only booked jobs that still run stop the removal, since they would be lost.
remove_agent() {
    timeout 120 jobfit-agent remove --apply || {
        [ $? != 3 ] || exit 1
        echo "jobfit-node: Slurm's own limits may not be back. If this node had an agent, put your" >&2
        echo "jobfit-node: AllowedRAMSpace back into cgroup.conf, and restart slurmd." >&2
        echo "jobfit-node: On HTCondor, delete 99-jobfit-node.conf, and run condor_reconfig." >&2
    }
    if has_systemd; then
        systemctl --quiet disable --now jobfit-agent.service || true
    fi
    rm -f /etc/systemd/system/*.wants/jobfit-agent.service
}

forget_unit() {
    ! has_systemd || systemctl daemon-reload
}
