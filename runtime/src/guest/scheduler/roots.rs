//! The scheduler's processes, as its world sees them.

use std::sync::Weak;

use super::Shared;
use super::table::Phase;
use crate::guest::{Name, Process, Processes, Refusal, Scope};

/// A world may outlive its scheduler, and then has no processes.
pub(super) struct Roots(pub Weak<Shared>);

impl Processes for Roots {
    fn for_each(&self, scope: Scope, visit: &mut dyn FnMut(&mut Process)) {
        if let Some(shared) = self.0.upgrade() {
            shared.table.for_each(scope, |entry| entry.process.iter_mut().for_each(&mut *visit));
        }
    }

    fn with(&self, name: Name, visit: &mut dyn FnMut(&mut Process)) {
        let Some(shared) = self.0.upgrade() else { return };
        if let Ok(mut entry) = shared.table.get(name) {
            entry.process.iter_mut().for_each(visit);
        }
    }

    fn is_suspended(&self, name: Name) -> bool {
        let phase = self.0.upgrade().and_then(|shared| Some(shared.table.get(name).ok()?.phase));
        matches!(phase, None | Some(Phase::Parked | Phase::Ended))
    }

    fn discard(&self, name: Name) {
        // The name is stale if the program has released it.
        let _ = self.0.upgrade().map(|shared| shared.kill(name).and_then(|()| shared.release(name)));
    }

    fn start(&self, process: Process) -> Result<(), Refusal> {
        let Some(shared) = self.0.upgrade() else { return Ok(()) };
        shared.release(shared.spawn(process)?)
    }
}
