-- Stores what a format rendered for a batch, before it is first sent, so that a repeat has the same
-- bytes whatever the format's code does by then. The claim's time starts again.
-- Arguments: those of _claiming; and the batch's n and id. ARGV[2] is the body.
-- Replies 'kept', or 'nothing' if the claim was lost.
--@include _claiming

local wave = read_wave()
local batch = wave and wave.token == args.token and read_batch(args.n)
if not batch or batch.id ~= args.id then return reply('nothing') end

run_even_if_full()
grant(field('body', args.n), ARGV[2])
return reply('kept')
