# frozen_string_literal: true

# Que: a fleet of lockers. Each has a process, because Que keeps its pool in a global.

require 'active_record'
gem 'que', '2.4.1'
require 'que'

WORKERS, JOBS, POLL_SECONDS = ARGV.map { |argument| Integer(argument) }

# A read of one of these pipes returns once this process has closed the other end, or died.
GATE, GATE_OPENER = IO.pipe
STOP, STOPPER = IO.pipe

# Notes that it ran, and keeps its worker until the gate opens.
class Record < Que::Job
  def run(job)
    Que.execute('INSERT INTO runs VALUES ($1, $2)', [job, Process.pid])
    GATE.read
  end
end

# Writes a line after each poll. The first follows the LISTEN.
PollWatcher = Struct.new(:pipe) do
  def info(event)
    pipe.puts if event.include?('poller_polled')
  end
end

def step(line)
  puts line
  $stdin.gets
end

def work(idle)
  [GATE_OPENER, STOPPER].each(&:close)
  Que.internal_logger = PollWatcher.new(idle)
  locker = Que::Locker.new(poll_interval: POLL_SECONDS)
  STOP.read
  locker.stop!
end

$stdout.sync = true
ActiveRecord::Base.establish_connection(ENV.fetch('DATABASE_URL'))
Que.connection = ActiveRecord
Que.error_notifier = ->(error, *) { abort error.full_message }
Que.migrate!(version: Que::Migrations::CURRENT_VERSION)

readers, writers = Array.new(WORKERS) { IO.pipe }.transpose
writers.each { |writer| fork { work(writer) } }
readers.each(&:gets)
step 'idle'

Que.transaction { JOBS.times { |job| Record.enqueue(job) } }
step 'enqueued'

GATE_OPENER.close
step 'opened'
STOPPER.close
exit(Process.waitall.all? { |_, status| status.success? })
