-- Puts jobfit after the rules of the cli_filter.lua that loads this file. Every sbatch compiles it, so it is short.
local site_pre_submit = slurm_cli_pre_submit
if type(site_pre_submit) ~= "function" or package.loaded["jobfit.srun"] == site_pre_submit then
    return
end

local source = debug.getinfo(1, "S").source

local function scale_step(options)
    dofile(source:match("^@(.*)/") .. "/srun.lua")(options)
end

-- Under --export=NONE, or a list, sbatch sends only Slurm's own variables, and an opt-out must still arrive.
local function pass_choice_on()
    local choice = os.getenv("JOBFIT")
    if choice ~= os.getenv("SLURM_JOBFIT_CHOICE") then
        require("posix.stdlib").setenv("SLURM_JOBFIT_CHOICE", choice)
    end
end

function slurm_cli_pre_submit(options, offset)
    local code = site_pre_submit(options, offset)
    if options.type == "srun" then
        pcall(scale_step, options)
    elseif options.type == "sbatch" then
        pcall(pass_choice_on)
    end
    return code
end

package.loaded["jobfit.srun"] = slurm_cli_pre_submit
