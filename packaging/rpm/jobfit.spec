# packaging/build has made both trees. Nothing in them may be stripped, compiled again or scanned for needs.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none

Name: jobfit
Version: @VERSION@
Release: @RELEASE@.py@PYTHON@
Summary: Right-sizing for Slurm and HTCondor clusters
License: MIT
AutoReqProv: no
Requires: /usr/bin/python@PYTHON@, glibc >= 2.28, libgomp, libstdc++, tzdata
Requires(pre): shadow-utils
# A host with HTCondor alone need not have the repository that this is in.
Recommends: lua-posix

%description
The daemon and the jobfit command, with their Python libraries. Installing it
starts nothing and changes no job: `jobfit setup` does that, when asked.

%package node
Release: @RELEASE@
Summary: jobfit's node agent and Lmod hook
BuildArch: noarch
AutoReqProv: no
Requires: (python3 >= 3.11 or python3.11 or python3.12), lua-posix, /usr/bin/perl

%description node
The agent lets a booked job use all that it asked for, and the hook reports
module loads. Installing starts nothing: `jobfit-agent setup` and
`jobfit setup lmod` do that, when asked.

%install
cp -al "%{trees}"/jobfit/. "%{trees}"/jobfit-node/. "%{buildroot}"

%pre
%include %{steps}
add_user
[ "$1" = 1 ] || stop_for_upgrade

%posttrans
%include %{steps}
start_if_it_was_running
say_what_is_next

%preun
%include %{steps}
[ "$1" != 0 ] || stop_for_good

%postun
%include %{steps}
[ "$1" != 0 ] || forget_unit

%posttrans node
%include %{steps}
restart_agent_if_it_runs

%preun node
%include %{steps}
[ "$1" != 0 ] || remove_agent

%postun node
%include %{steps}
[ "$1" != 0 ] || forget_unit

%files
%dir /etc/jobfit
%config(noreplace) /etc/jobfit/jobfit.toml
/usr/bin/jobfit
/usr/lib/jobfit
/usr/lib/systemd/system/jobfit.service
/usr/share/bash-completion/completions/jobfit
%dir /usr/share/jobfit
/usr/share/jobfit/grafana
/usr/share/jobfit/plugins
/usr/share/jobfit/prometheus
/usr/share/jobfit/rsyslog
/usr/share/zsh/site-functions/_jobfit
%doc /usr/share/doc/jobfit
%doc /usr/share/man/man1/jobfit.1.gz

%files node
%dir /etc/jobfit
%config(noreplace) /etc/jobfit/lmod.lua
/usr/bin/jobfit-agent
/usr/lib/jobfit-agent
/usr/lib/systemd/system/jobfit-agent.service
%dir /usr/share/jobfit
/usr/share/jobfit/lmod
%doc /usr/share/doc/jobfit-node
