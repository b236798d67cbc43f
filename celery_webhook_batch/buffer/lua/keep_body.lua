-- Stores the body that a format rendered for a batch, before the batch is first sent. A repeat then
-- has the same bytes, even if the format's code has changed. The claim's timeout restarts.
--
-- Arguments: those of _claiming.lua; and n and id, the batch's number and webhook id. ARGV[2] is
-- the body.
--
-- Replies 'kept', or 'nothing' if the claim was lost.
--@include _claiming

local wave = read_wave()
local batch = wave and wave.token == args.token and read_batch(args.n)
if not batch or batch.id ~= args.id then return reply('nothing') end

run_even_if_full()
grant_claim(batch_field('body', args.n), ARGV[2])
return reply('kept')
