std = "min"
max_line_length = 120
read_globals = { "slurm", "newproxy" }
files["plugins/slurm/plugin.lua"] = { globals = { "slurm_job_submit", "slurm_job_modify" } }
files["tests/plugins/slurmctld.lua"] = { globals = { "slurm", "slurm_job_submit", "slurm_job_modify" } }
files["lmod/hook.lua"] = { read_globals = { "ExitHookA", "mode", "checkSyntaxMode" } }
files["plugins/slurm/sbatch_and_srun.lua"] = { globals = { "slurm_cli_pre_submit" } }
