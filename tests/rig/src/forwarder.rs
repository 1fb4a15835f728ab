//! A TCP forwarder on loopback, like a load balancer's. It can come to lead elsewhere, or go silent.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use crate::Port;
use crate::port::loopback;

pub struct Forwarder {
    port: Port,
    switch: Arc<Switch>,
}

struct Switch {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Clone, Copy)]
struct State {
    target: u16,
    is_silent: bool,
    is_dropped: bool,
}

impl Forwarder {
    pub fn to(target: u16) -> Forwarder {
        let port = Port::reserve();
        let listener = TcpListener::bind(loopback(port.number())).expect("listen on a reserved port");
        let state = Mutex::new(State { target, is_silent: false, is_dropped: false });
        let switch = Arc::new(Switch { state, changed: Condvar::new() });
        let forwarder = Forwarder { port, switch: switch.clone() };
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                if switch.state.lock().unwrap().is_dropped {
                    return;
                }
                let switch = switch.clone();
                thread::spawn(move || switch.serve(&near));
            }
        });
        forwarder
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Open connections stay where they are.
    pub fn lead_to(&self, target: u16) {
        self.switch.change(|state| state.target = target);
    }

    /// Holds back every byte and every close. The kernel still accepts connections and answers keepalives.
    pub fn go_silent(&self) {
        self.switch.change(|state| state.is_silent = true);
    }

    /// Delivers what was held back.
    pub fn mend(&self) {
        self.switch.change(|state| state.is_silent = false);
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.switch.change(|state| state.is_dropped = true);
        // This wakes the thread that accepts.
        _ = TcpStream::connect(loopback(self.port()));
    }
}

impl Switch {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock().unwrap());
        self.changed.notify_all();
    }

    /// Waits out a silence, and gives the target. `None` if the forwarder is gone.
    fn passage(&self) -> Option<u16> {
        let is_shut = |state: &mut State| state.is_silent && !state.is_dropped;
        let state = *self.changed.wait_while(self.state.lock().unwrap(), is_shut).unwrap();
        (!state.is_dropped).then_some(state.target)
    }

    fn serve(&self, near: &TcpStream) {
        let Some(far) = self.passage().and_then(|target| TcpStream::connect(loopback(target)).ok()) else { return };
        thread::scope(|scope| {
            scope.spawn(|| self.copy(near, &far));
            self.copy(&far, near);
        });
    }

    fn copy(&self, mut from: &TcpStream, mut to: &TcpStream) {
        _ = to.set_nodelay(true);
        let mut buffer = [0; 8192];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            if self.passage().is_none() || length == 0 || to.write_all(&buffer[..length]).is_err() {
                _ = to.shutdown(Shutdown::Write);
                return;
            }
        }
    }
}
