-- Deletes a record of prepared events, because their transaction did not commit.
--
-- Arguments: name, the record's name.
--
-- Replies 'cancelled'.
--@include _app
--@include _prepared

remove_prepared(args.name)
return reply('cancelled')
