//! The time from a standby's promotion until a write that has been waiting is answered.

use std::thread;
use std::time::{Duration, Instant};

use rig::{Client, Cluster, Forwarder, Launch};

use crate::Options;
use crate::costs::{self, Cost};
use crate::report::Unit;
use crate::rounds::percentile;

pub const NAME: &str = "failover";

const WRITE_MICROS: f64 = 1e6;
/// Time enough for lockkeeper to find that a primary is silent, as whatever promotes a standby must too.
const OUTAGE: Duration = Duration::from_secs(3);
/// The promotions are spread over this, so that they meet lockkeeper's checks in every phase. A round
/// second would keep step with those.
const SPREAD: Duration = Duration::from_millis(1100);
const GLANCE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
enum Loss {
    Crash,
    Silence,
    /// A crash behind one host, which then leads to the standby.
    Endpoint,
}

/// Whether every bound holds.
pub fn check(options: &Options) -> bool {
    if !options.wants(&[NAME]) {
        return true;
    }
    println!("\n## Failover\n\nFrom the promotion to the first write.\n");
    costs::head();
    let mut passed = true;
    for (loss, title) in [
        (Loss::Crash, "A listed primary crashes"),
        (Loss::Silence, "A listed primary goes silent"),
        (Loss::Endpoint, "One host comes to lead to the standby"),
    ] {
        eprintln!("{NAME}, {title}");
        passed &= costs::show(title, || {
            let delays = (0..options.rounds).map(|round| SPREAD * round / options.rounds);
            let times: Vec<_> = delays.map(|delay| measure(options, loss, delay).as_secs_f64() * 1e6).collect();
            let cost = |(what, share)| {
                Cost::new(format!("{title}: {what}"), percentile(times.clone(), share), WRITE_MICROS, Unit::Micros)
            };
            [("median", 0.5), ("worst", 1.0)].map(cost).into()
        });
    }
    passed
}

fn measure(options: &Options, loss: Loss, delay: Duration) -> Duration {
    let primary = Cluster::start();
    primary.connect("postgres").run("create table audit ()");
    let (standby, link) = (primary.standby(), Forwarder::to(primary.port()));
    let hosts = match loss {
        Loss::Crash => format!("127.0.0.1:{},127.0.0.1:{}", primary.port(), standby.port()),
        Loss::Silence => format!("127.0.0.1:{},127.0.0.1:{}", link.port(), standby.port()),
        Loss::Endpoint => format!("127.0.0.1:{}", link.port()),
    };
    let launch = Launch::new(options.lockkeeper().binary).url(&format!("postgres://postgres@{hosts}/postgres"));
    let proxy = launch.arg("--auth").arg("trust").start();
    let mut writer = Client::login(proxy.port(), &[("user", "postgres")]).expect("a login");
    let mut operator = standby.connect("postgres");
    writer.run("select 1");
    match loss {
        Loss::Crash | Loss::Endpoint => primary.crash(),
        Loss::Silence => link.go_silent(),
    }
    thread::sleep(OUTAGE);
    writer.start("insert into audit default values");
    thread::sleep(delay);

    // The last moment at which it is known to have been a standby.
    let mut promoted = Instant::now();
    operator.run("select pg_promote(wait => false)");
    loop {
        let asked = Instant::now();
        if operator.value("select pg_is_in_recovery()") == "f" {
            break;
        }
        promoted = asked;
        thread::sleep(GLANCE);
    }
    if let Loss::Endpoint = loss {
        link.lead_to(standby.port());
    }
    writer.reply().ok();
    promoted.elapsed()
}
