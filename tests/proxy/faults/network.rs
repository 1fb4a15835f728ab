//! Two network namespaces joined by a veth pair: the proxy in one, its clients and its server in the
//! other. They have no names and no way out, and end with the last process in them.

use std::fs::File;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::Arc;

use nix::sched::{CloneFlags, setns, unshare};
use rig::frontend::startup;
use rig::{Client, Cluster, Database, Proxy, output_of};

use crate::{ini, launch};

/// From the range that is set aside for documentation.
const PROXY: &str = "192.0.2.1";
const OTHERS: &str = "192.0.2.2";

pub struct Network {
    pub proxy: Proxy,
    pub db: Database,
    /// The proxy lists it after the primary.
    pub standby: Option<Arc<Cluster>>,
}

fn shell(script: &str) {
    output_of(Command::new("sh").args(["-ec", script])).expect("ip and nft must work");
}

/// Moves this thread, and whatever it starts from now on, to a new namespace.
fn enter_new_namespace() -> File {
    unshare(CloneFlags::CLONE_NEWNET).expect("a network namespace, which needs root");
    shell("ip link set lo up");
    File::open("/proc/thread-self/ns/net").unwrap()
}

impl Network {
    /// Runs `test` in the clients' namespace, on a thread of its own. The proxy's TCP settings are the defaults.
    pub fn with(test: impl FnOnce(&Network) + Send) {
        std::thread::scope(|scope| drop(scope.spawn(|| test(&Network::build(false)))));
    }

    pub fn with_standby(test: impl FnOnce(&Network) + Send) {
        std::thread::scope(|scope| drop(scope.spawn(|| test(&Network::build(true)))));
    }

    fn build(has_standby: bool) -> Network {
        let (near, far) = (enter_new_namespace(), enter_new_namespace());
        let near_path = format!("/proc/{}/fd/{}", std::process::id(), near.as_raw_fd());
        shell(&format!(
            "ip link add far type veth peer name near netns {near_path}
             ip address add {OTHERS}/30 dev far; ip link set far up"
        ));
        let (listen, trust) =
            (format!("listen_addresses = '127.0.0.1,{OTHERS}'"), format!("host all all {PROXY}/32 trust"));
        let db = Database::create(Cluster::start_with(&[&listen], &[&trust]));
        let standby = has_standby.then(|| db.cluster().standby());
        let ports: Vec<_> = [db.cluster()].into_iter().chain(&standby).map(|cluster| cluster.port()).collect();

        setns(&near, CloneFlags::CLONE_NEWNET).unwrap();
        shell(&format!("ip address add {PROXY}/30 dev near; ip link set near up"));
        let (hosts, numbers): (Vec<_>, Vec<_>) = ports.iter().map(|port| (OTHERS, port.to_string())).unzip();
        let entry = format!("{} = host={} port={} user=postgres", db.name(), hosts.join(","), numbers.join(","));
        // A port that was reserved in another namespace may have a server's number.
        let launch = std::iter::repeat_with(launch).find(|launch| !ports.contains(&launch.port())).unwrap();
        let proxy = launch.ini(&ini(&entry, &format!("auth_type = any\nlisten_addr = 127.0.0.1,{PROXY}"))).start();
        setns(&far, CloneFlags::CLONE_NEWNET).unwrap();
        Network { proxy, db, standby }
    }

    pub fn proxy_address(&self) -> SocketAddr {
        SocketAddr::new(PROXY.parse().unwrap(), self.proxy.port())
    }

    pub fn client(&self) -> Client {
        let mut client = Client::over(TcpStream::connect(self.proxy_address()).expect("connect"));
        client.send(&[startup(&[("user", "postgres"), ("database", self.db.name())])]).reply().ok();
        client
    }

    /// Drops every packet to or from this port on the link, and tells nobody.
    pub fn cut(&self, port: u16) {
        let rules: String = [("input", "iifname"), ("output", "oifname")]
            .map(|(hook, link)| {
                format!(
                    "chain {hook} {{ type filter hook {hook} priority 0; \
                     {link} far tcp sport {port} drop; {link} far tcp dport {port} drop; }}; "
                )
            })
            .concat();
        shell(&format!("nft 'table inet cut {{ {rules} }}'"));
    }

    pub fn mend(&self) {
        shell("nft delete table inet cut");
    }
}
