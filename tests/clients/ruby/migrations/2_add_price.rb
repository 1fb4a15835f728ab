# frozen_string_literal: true

# Outside a transaction, as a concurrent index build must be.
class AddPrice < ActiveRecord::Migration[6.1]
  disable_ddl_transaction!

  def up
    execute "INSERT INTO runs VALUES ('add_price')"
    add_column :widgets, :price, :integer
    add_index :widgets, :price, algorithm: :concurrently
  end
end
