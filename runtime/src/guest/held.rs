//! The code that processes hold, which must not be freed.

use super::fiber::{Fiber, Point};
use super::process::Record;
use super::{Process, Scope, Stopped, fatal};

impl Fiber {
    fn visit_code(&self, visit: &mut impl FnMut(usize)) {
        if let Point::Start { entry, .. } = self.point {
            visit(entry);
        }
        let mut frames = self.frames();
        frames.by_ref().for_each(|frame| visit(frame.return_address - 1));
        if !frames.is_at_bottom() {
            fatal("the code of a process was asked for during a `nogc` call, or has been unloaded");
        }
    }
}

impl Record {
    fn visit_code(&self, visit: &mut impl FnMut(usize)) {
        self.fiber.visit_code(visit);
        self.trace.iter().for_each(|return_address| visit(return_address - 1));
    }
}

impl Process {
    /// Gives `visit` an address in each piece of code that it holds: one for each frame and for each frame of its
    /// last trace, and its entry if it has not started.
    pub fn visit_code(&self, mut visit: impl FnMut(usize)) {
        self.record().visit_code(&mut visit);
    }
}

impl Stopped {
    /// [`Process::visit_code`] for every process, running or not, through any callbacks. Native frames are not
    /// among them.
    pub fn visit_code(&self, mut visit: impl FnMut(usize)) {
        for state in self.running() {
            state.synced_record().visit_code(&mut visit);
            state.callers.borrow().iter().for_each(|caller| caller.fiber.visit_code(&mut visit));
        }
        self.processes().for_each(Scope::Inspect, &mut |process| process.visit_code(&mut visit));
    }
}
