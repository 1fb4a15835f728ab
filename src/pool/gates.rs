//! Lets one of several identical blocking lock calls go to the server, and parks the rest.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Debug, Default)]
pub struct Gates(DashMap<u64, Arc<Semaphore>, foldhash::fast::RandomState>);

/// A place in the line for one call. The gate goes when its last place does.
#[derive(Debug)]
pub struct Turn {
    gates: Arc<Gates>,
    call: u64,
    gate: Option<Arc<Semaphore>>,
    permit: Option<OwnedSemaphorePermit>,
}

impl Gates {
    pub fn join(self: &Arc<Self>, call: u64) -> Turn {
        let gate = self.0.entry(call).or_insert_with(|| Arc::new(Semaphore::new(1))).clone();
        Turn { gates: self.clone(), call, permit: gate.clone().try_acquire_owned().ok(), gate: Some(gate) }
    }
}

impl Turn {
    pub fn has_come(&self) -> bool {
        self.permit.is_some()
    }

    pub async fn wait(mut self) -> Turn {
        if let Some(gate) = self.gate.clone().filter(|_| !self.has_come()) {
            self.permit = gate.acquire_owned().await.ok();
        }
        self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        (self.permit, self.gate) = (None, None);
        self.gates.0.remove_if(&self.call, |_, gate| Arc::strong_count(gate) == 1);
    }
}
