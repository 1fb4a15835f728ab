# frozen_string_literal: true

# Rails: what `rails db:migrate` does, tried again whenever another copy is at it.

require 'active_record'

def step(line)
  puts line
  $stdin.gets
end

$stdout.sync = true
ActiveRecord::Migration.verbose = false
ActiveRecord::Base.establish_connection(ENV.fetch('DATABASE_URL'))
ActiveRecord::Migrator.migrations_paths = [File.join(__dir__, 'migrations')]

# Rails 7.2 moved the migration context from the connection to the pool.
pool = ActiveRecord::Base.connection_pool
context = (pool.respond_to?(:migration_context) ? pool : ActiveRecord::Base.connection).migration_context

puts 'starting'
begin
  step "ran #{context.migrate.size}"
rescue ActiveRecord::ConcurrentMigrationError
  retry if step 'refused'
end
