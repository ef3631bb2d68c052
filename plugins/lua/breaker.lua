-- Stops calling a daemon that wastes the caller's time, and tries it again now and then.
local breaker = {}
breaker.__index = breaker

-- The pause after each further failure, in deadlines. One late answer costs no other job its answer, and a
-- daemon that stays stopped costs the caller a hundredth of its time.
local PAUSES = { 0, 3, 15, 60, 100 }
local LONGEST_PAUSE_SECONDS = 4
-- Four answers forgive one failure, so that a daemon which answers only now and then stays cut off.
local FORGIVEN_BY_AN_ANSWER = 0.25

function breaker.new(deadline_seconds)
    return setmetatable({ deadline_seconds = deadline_seconds, failures = 0, paused_until = -math.huge }, breaker)
end

function breaker:allows(now)
    return now >= self.paused_until
end

function breaker:answered()
    self.failures = math.max(0, self.failures - FORGIVEN_BY_AN_ANSWER)
end

function breaker:failed(started, now)
    -- A missing daemon fails in microseconds. Asking it every time is free, and finds it as soon as it is back.
    if now - started < self.deadline_seconds / 4 then
        return
    end
    self.failures = math.min(self.failures + 1, #PAUSES)
    local pause_seconds = PAUSES[math.floor(self.failures)] * self.deadline_seconds
    self.paused_until = now + math.min(pause_seconds, LONGEST_PAUSE_SECONDS)
end

return breaker
