//! Whatever fails, an exclusive lock never has two holders unless the first was told, and no lock
//! outlives its client. A [`crowd`] checks that while each fault strikes.

mod clients;
mod crowd;
mod greed;
mod network;
mod operator;
mod partition;
mod server;
mod soak;
mod worker;

use rig::{Client, Rig};

fn setup() -> rig::Setup {
    crate::setup().set("workers", 2).pool_size(3)
}

/// A client that holds a key that the crowd does not use, and then says nothing.
fn idle_holder(rig: &Rig) -> Client {
    let mut holder = rig.client();
    holder.run("select pg_advisory_lock(99)");
    holder
}

/// Unlike `Rig::assert_holds`, this needs no other backend, and lets go.
#[track_caller]
fn assert_kept_its_lock(mut holder: Client) {
    assert_eq!(holder.value("select pg_advisory_unlock(99)"), "t");
}
