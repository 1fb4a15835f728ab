//! Who may not take over.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use aws_lc_rs::digest::{SHA256, digest};
use lockkeeper::saved::{Hello, VERSION};
use nix::unistd::{Uid, User, geteuid};
use rig::{PATIENCE, Scratch};

use super::{assert_undisturbed, holder};
use crate::{ini, launch, setup};

/// Every release must look for its predecessor here.
fn rendezvous(user: Uid, folder: &Scratch) -> SocketAddr {
    let path = folder.path().canonicalize().unwrap().join("pgbouncer.ini");
    let hash = hex::encode(digest(&SHA256, path.as_os_str().as_encoded_bytes()));
    SocketAddr::from_abstract_name(format!("lockkeeper-{user}-{hash}")).unwrap()
}

/// Says hello, and gives all that is said in return.
fn greet(mut stream: UnixStream, format: u32) -> Vec<u8> {
    let (mut body, mut answer) = (Vec::new(), Vec::new());
    ciborium::into_writer(&Hello { format, release: "99.0.0".into(), pid: 1 }, &mut body).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // A refusal may come first.
    _ = stream.write_all(&[&(body.len() as u32).to_be_bytes()[..], &[0; 4], &body].concat());
    _ = stream.read_to_end(&mut answer);
    answer
}

#[test]
fn running_process_refuses_another_format() {
    needs_proxy!();
    let rig = setup().start();
    let mut holder = holder(&rig);
    let answer = greet(UnixStream::connect_addr(&rendezvous(geteuid(), rig.proxy().folder())).unwrap(), VERSION + 1);
    let mut body = &answer[8..];
    assert_eq!(ciborium::from_reader::<Hello, _>(&mut body).unwrap().pid, rig.proxy().pid());
    assert_eq!(body, b"");
    rig.proxy().wait_for_log(&format!("(release 99.0.0) has format version {}", VERSION + 1));
    assert_undisturbed(&rig, &mut holder);
}

#[test]
fn new_process_refuses_another_format() {
    needs_proxy!();
    let launch = launch().arg("-R").ini(&ini("", "auth_type = any"));
    let running = UnixListener::bind_addr(&rendezvous(geteuid(), launch.folder())).unwrap();
    std::thread::spawn(move || greet(running.accept().unwrap().0, VERSION + 1));
    let exit = launch.finish();
    assert!(!exit.status.success() && exit.log.contains(&format!("has format version {}", VERSION + 1)), "{exit:?}");
}

#[test]
fn another_system_user_is_told_nothing() {
    needs_proxy!();
    if !geteuid().is_root() {
        return;
    }
    let rig = setup().set("user", "nobody").start();
    let mut holder = holder(&rig);
    let nobody = User::from_name("nobody").unwrap().unwrap().uid;
    assert_eq!(greet(UnixStream::connect_addr(&rendezvous(nobody, rig.proxy().folder())).unwrap(), VERSION), b"");
    rig.proxy().wait_for_log("the other process runs as user 0");
    assert_undisturbed(&rig, &mut holder);
}
