# shellcheck shell=sh
# What the deb and the rpm both do. Neither touches a file that a scheduler loads: those are copies that
# `jobfit setup` made, and without the daemon they let jobs through and still rescue the ones that were cut.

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
    echo "jobfit: new jobs now go through unchanged, and jobs that were cut are still rescued."
    echo "jobfit: the store in /var/lib/jobfit, and what 'jobfit setup' wrote for the scheduler, are kept."
    echo "jobfit: on HTCondor, enforced jobs go on waiting a few seconds until 99-jobfit.conf is deleted."
}

forget_unit() {
    ! has_systemd || systemctl daemon-reload
}
