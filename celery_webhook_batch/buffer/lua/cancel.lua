-- Deletes a prepared record, whose transaction did not commit.
-- Arguments: name.
--@include _app
--@include _prepared

remove_prepared(args.name)
return reply('cancelled')
