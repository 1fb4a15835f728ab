//! What shared listening saves, and what it costs a listener's own statements.

mod crowd;
mod notify;
mod statements;

use rig::{Client, Rig, Setup};

use crate::poolers::POOL_SIZE;
use crate::{Options, costs};

pub const GROUP: &str = "listeners";
pub const NAMES: [&str; 3] = ["idle-listeners", "notify-cpu", "listener-statements"];

/// Whether every bound holds.
pub fn check(options: &Options) -> bool {
    let [crowd, notify, statements] = NAMES.map(|name| options.wants(&[name, GROUP]).then_some(name));
    let setup = || costs::setup(options).pool_size(POOL_SIZE);
    let mut passed = true;
    if crowd.or(notify).is_some() {
        println!("\n## Listeners\n");
        costs::head();
    }
    if let Some(name) = crowd {
        eprintln!("{GROUP}, {name}");
        passed &= costs::show(name, || crowd::measure(setup()));
    }
    if let Some(name) = notify {
        eprintln!("{GROUP}, {name}");
        passed &= costs::show(name, || costs::on_one_core(|| notify::measure(&setup, options)));
    }
    if let Some(name) = statements {
        eprintln!("{GROUP}, {name}");
        passed &= costs::on_one_core(|| statements::compare(&setup, options));
    }
    passed
}

/// Each contestant gets a database of its own, since a NOTIFY wakes every backend that listens in its database.
type Fresh<'a> = &'a dyn Fn() -> Setup;

fn listener(rig: &Rig, channel: &str) -> Client {
    let mut client = rig.client();
    client.run(format!("listen {channel}"));
    client
}

/// Reads the next message, which must be this notification.
fn receive(listener: &mut Client, channel: &str, payload: &str) {
    listener.read();
    assert_eq!(listener.notifications.pop(), Some((channel.to_owned(), payload.to_owned())));
}
