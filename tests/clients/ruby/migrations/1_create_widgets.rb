# frozen_string_literal: true

# The test holds a migrator at the INSERT.
class CreateWidgets < ActiveRecord::Migration[6.1]
  def up
    execute "INSERT INTO runs VALUES ('create_widgets')"
    create_table :widgets
  end
end
