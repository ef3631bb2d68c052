# Made by scripts/generate_reference.py. Do not edit.
_jobfit() {
    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]}
    local commands='' options='' valued=''
    # bash makes three words of --mode=value.
    [ "$word" != = ] || word=''
    [ "$before" != = ] || before=${COMP_WORDS[COMP_CWORD - 2]}
    COMPREPLY=()
    case "${COMP_WORDS[*]:1:COMP_CWORD-1} " in
    ' ') commands='replay import setup plugin config doctor serve status pause resume undo audit store report mail jobs explain fit advise web modules profiles histogram zombies phases alerts forecast synth coflow' options=--version ;;
    'setup slurm '*) commands='' options='--apply --files-copied --remove --daemon-user --config --json' valued='--daemon-user --config' ;;
    'setup node '*) commands='' options='--apply --remove --node' valued='--node' ;;
    'setup htcondor '*) commands='' options='--apply --daemon-user --config --json' valued='--daemon-user --config' ;;
    'setup users '*) commands='' options='--server --daemon-user --apply --config --json' valued='--server --daemon-user --config' ;;
    'setup ondemand '*) commands='' options='--folder --apply --config --json' valued='--folder --config' ;;
    'setup lmod '*) commands='' options='--apply --site-package --folder --daemon --daemon-user --config --json' valued='--site-package --folder --daemon --daemon-user --config' ;;
    'store prune '*) commands='' options='--keep-days --dry-run --store --config --json' valued='--keep-days --store --config' ;;
    'store erase '*) commands='' options='-u --user --dry-run --store --config --json' valued='-u --user --store --config' ;;
    'store backup '*) commands='' options='--store --config --json' valued='--store --config' ;;
    'store copy '*) commands='' options='--store --config --json' valued='--store --config' ;;
    'profiles list '*) commands='' options='--html --per-job --json -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster --columns --delimiter --time-zone --store --config' valued='--html --per-job -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster --columns --delimiter --time-zone --store --config' ;;
    'profiles discover '*) commands='' options='--method --count --compare --previous --afresh --adopt --save --html --per-job --json --dask -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster --columns --delimiter --time-zone --store --config' valued='--method (kmeans dbscan) --count --previous --save --html --per-job --dask -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster --columns --delimiter --time-zone --store --config' ;;
    'profiles define '*) commands='' options='--adopt --save --html --per-job --json -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster --columns --delimiter --time-zone --store --config' valued='--save --html --per-job -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster --columns --delimiter --time-zone --store --config' ;;
    'profiles adopt '*) commands='' options='--store --config --json' valued='--store --config' ;;
    'profiles reset '*) commands='' options='--store --config --json' valued='--store --config' ;;
    'coflow serve '*) commands='' options='--listen --policy' valued='--listen --policy' ;;
    'coflow copy '*) commands='' options='--scheduler --host --port-gbps --port --secret --timeout' valued='--scheduler --host --port-gbps --port --secret --timeout' ;;
    'coflow simulate '*) commands='' options='--policy --model --plot --schedule --json --port-gbps --hosts --load --coflows --seeds --seed --tick' valued='--policy --model --plot --schedule --port-gbps --hosts --load --coflows --seeds --seed --tick' ;;
    'coflow train '*) commands='' options='-o --output --seed --iterations --hosts --json' valued='-o --output --seed --iterations --hosts' ;;
    'replay '*) commands='' options='--html --per-job --json --nodes --sinfo --backfill-order --dask --risk-budget -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster --columns --delimiter --time-zone --store --config --price' valued='--html --per-job --nodes --sinfo --backfill-order (priority shortest_first) --dask --risk-budget -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster --columns --delimiter --time-zone --store --config --price' ;;
    'import '*) commands='' options='--slurm --htcondor -S --starttime -E --endtime --again -M --cluster --columns --delimiter --time-zone --store --config --json' valued='-S --starttime -E --endtime -M --cluster --columns --delimiter --time-zone --store --config' ;;
    'setup '*) commands='slurm node htcondor users ondemand lmod' options='' valued='' ;;
    'plugin '*) commands='' options='--config --socket --json' valued='--config --socket' ;;
    'config '*) commands='' options='--check --json' valued='--check' ;;
    'doctor '*) commands='' options='--rehearse --wait --partition -r --account -A --qos -q --config --socket --json' valued='--wait --partition -r --account -A --qos -q --config --socket' ;;
    'serve '*) commands='' options='--config --store --socket --metrics --mode' valued='--config --store --socket --metrics --mode (off observe advise enforce)' ;;
    'status '*) commands='' options='--config --socket --wait --json' valued='--config --socket' ;;
    'pause '*) commands='' options='--config --socket --store --json' valued='--config --socket --store' ;;
    'resume '*) commands='' options='--config --socket --store --json' valued='--config --socket --store' ;;
    'undo '*) commands='' options='--user -u --accounts -A --partition -r --qos -q --jobs -j --dry-run --no-pause --config --socket --store --json' valued='--user -u --accounts -A --partition -r --qos -q --jobs -j --config --socket --store' ;;
    'audit '*) commands='' options='-S --starttime -E --endtime -u --user -j --jobs -M --clusters --cluster --store --config --json' valued='-S --starttime -E --endtime -u --user -j --jobs -M --clusters --cluster --store --config' ;;
    'store '*) commands='prune erase backup copy' options='' valued='' ;;
    'report '*) commands='' options='--by --sort --top --json --csv --html -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster --columns --delimiter --time-zone --store --config -q --qos --server' valued='--by (user account partition qos) --sort --top --html -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster --columns --delimiter --time-zone --store --config -q --qos --server' ;;
    'mail '*) commands='' options='--dry-run --send --stop --resume -u --user --week --templates --store --config --server' valued='-u --user --week --templates --store --config --server' ;;
    'jobs '*) commands='' options='--server -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster -s --state -q --qos --name --doubted -o --format --sort --sum --array --json --csv --export --columns --delimiter --time-zone --store --config' valued='--server -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster -s --state -q --qos --name -o --format --sort --export --columns --delimiter --time-zone --store --config' ;;
    'explain '*) commands='' options='-M --clusters --cluster -r --partition --store --config --server --json' valued='-M --clusters --cluster -r --partition --store --config --server' ;;
    'fit '*) commands='' options='-u --user -J --job-name -A --account -p -r --partition -q --qos --comment -N --nodes -n --ntasks -c --cpus-per-task -G --gpus --mem --mem-per-cpu -t --time --config --socket --json' valued='-u --user -J --job-name -A --account -p -r --partition -q --qos --comment -N --nodes -n --ntasks -c --cpus-per-task -G --gpus --mem --mem-per-cpu -t --time --config --socket' ;;
    'advise '*) commands='' options='--format --json --risk-budget -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster --columns --delimiter --time-zone --store --config --server --socket' valued='--format (nextflow snakemake) --risk-budget -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster --columns --delimiter --time-zone --store --config --server --socket' ;;
    'web '*) commands='' options='--port -u --user --store --config --server' valued='--port -u --user --store --config --server' ;;
    'modules '*) commands='' options='--by --unused --outdated --usage --tree -m --module -N --host --asked --json --csv -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster --time-zone --store --config' valued='--by --tree -m --module -N --host -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster --time-zone --store --config' ;;
    'profiles '*) commands='list discover define adopt reset' options='' valued='' ;;
    'histogram '*) commands='' options='--bin-width --bins --min --max --log --log-counts --title -o --output --json -s --state --min-elapsed -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster -q --qos --name --columns --delimiter --time-zone --store --config' valued='--bin-width --bins --min --max --title -o --output -s --state --min-elapsed -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster -q --qos --name --columns --delimiter --time-zone --store --config' ;;
    'zombies '*) commands='' options='-u --user -A --accounts --account -r --partition -j --jobs --group -M --clusters --cluster --all --map --store --config --json' valued='-u --user -A --accounts --account -r --partition -j --jobs --group -M --clusters --cluster --map --store --config' ;;
    'phases '*) commands='' options='-u --user -A --accounts --account -r --partition -j --jobs --group -M --clusters --cluster --detector -o --output --classes --store --config --server --json' valued='-u --user -A --accounts --account -r --partition -j --jobs --group -M --clusters --cluster --detector (changepoint svm naive) -o --output --classes --store --config --server' ;;
    'alerts '*) commands='' options='-S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster --columns --delimiter --time-zone --store --config --json' valued='-S --starttime -E --endtime -u --user -A --accounts --account -r --partition -j --jobs -M --clusters --cluster --columns --delimiter --time-zone --store --config' ;;
    'forecast '*) commands='' options='--hours --by-partition --window-hours --plot --json --model --backtest -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -M --clusters --cluster --columns --delimiter --time-zone --store --config' valued='--hours --window-hours --plot --model (habits last-week week-mean lightgbm lstm) -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -M --clusters --cluster --columns --delimiter --time-zone --store --config' ;;
    'synth '*) commands='' options='-o --output --jobs --seed --load --format --generator --report --json -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -M --clusters --cluster --columns --delimiter --time-zone --store --config' valued='-o --output --jobs --seed --load --format (swf sacct) --generator (bursts gan) --report -S --starttime -E --endtime -u --user -A --accounts --account -r --partition -M --clusters --cluster --columns --delimiter --time-zone --store --config' ;;
    'coflow '*) commands='serve copy simulate train' options='' valued='' ;;
    esac
    # With no words to offer, bash completes file names.
    if [[ " $valued " == *" $before "* ]]; then
        [[ " $valued " =~ " $before ("([^\)]*) ]] && commands=${BASH_REMATCH[1]} || return 0
    elif [[ $word == -* ]]; then
        commands="$options --help"
    fi
    mapfile -t COMPREPLY < <(compgen -W "$commands" -- "$word")
}
complete -o default -F _jobfit jobfit
