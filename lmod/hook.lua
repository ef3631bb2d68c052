-- Reports the modules that each Lmod command loads. SitePackage.lua runs this file inside pcall.
-- Nothing here may raise into Lmod, which would cancel the user's load, or print, or wait past the deadline.
if package.loaded["jobfit.hook"] then
    return
end
package.loaded["jobfit.hook"] = true

local folder = debug.getinfo(1, "S").source:match("^@(.*)/")
local hook = require("Hook")
local loads = {}

local function note(load)
    -- Older releases of Lmod have no checkSyntaxMode, and before 8.4.20 `load` has no mname.
    local is_checking_syntax = rawget(_G, "checkSyntaxMode")
    if mode() ~= "load" or is_checking_syntax and is_checking_syntax() then
        return
    end
    local frames = require("FrameStk"):singleton()
    loads[#loads + 1] = {
        name = frames:sn(),
        version = frames:version() or "",
        path = load.fn,
        -- `module restore` loads everything from the top, but remembers each module's depth.
        asked = frames:atTop() and frames:mt():stackDepth(frames:sn()) == 0,
    }
end

-- hook.register would replace the site's own hook, or be replaced by it.
local apply = hook.apply
function hook.apply(name, ...)
    if name == "load" then
        pcall(note, ...)
    end
    return apply(name, ...)
end

-- Modules are loaded by path, so that Lmod's package.path and the site's own modules are left alone.
local imported = {}
local function import(name)
    imported[name] = imported[name] or assert(loadfile(folder .. "/" .. name .. ".lua"))(import)
    return imported[name]
end

-- A swap loads some modules twice, and unloads others again.
local function still_loaded()
    local module_table, modules, seen = require("FrameStk"):singleton():mt(), {}, {}
    for _, module in ipairs(loads) do
        local name = module.name
        if not seen[name] and module_table:have(name, "active") and module_table:fn(name) == module.path then
            seen[name] = true
            modules[#modules + 1] = module
        end
    end
    return modules
end

local function report()
    local modules = loads[1] and still_loaded()
    if modules and modules[1] then
        import("report").send(modules)
    elseif os.getenv("JOBFIT") == "doctor" then
        import("check")()
    end
end

ExitHookA.register(function()
    pcall(report)
end)
