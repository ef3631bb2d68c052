-- For a site that has no SitePackage.lua: set LMOD_PACKAGE_PATH to this file's folder.
-- The site's own hooks may go before or after this line.
pcall(dofile, debug.getinfo(1, "S").source:match("^@(.*)/") .. "/hook.lua")
