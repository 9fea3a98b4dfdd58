//! The bundled scheduler, from any thread. Opening, waking and closing are services of the runtime.

use std::ffi::c_void;

use springtail_runtime::guest::{Limits, Name, Remote};

use crate::boundary::{Data, Output, need};
use crate::config::{Config, new_process};
use crate::error::returned;
use crate::fallible;
use crate::process::{get, is_running, show_trace};
use crate::walk::PlaceVisitor;

fallible! {
    fn springtail_remote_spawn(
        remote: Option<&Remote>, config: Option<&Config>, entry: *const c_void, word: usize, value: usize,
    ) -> Name {
        let limits = config.map_or(Limits::default(), |config| config.limits);
        Ok(need(remote, "remote")?.spawn(new_process(entry, word, value, limits)?)?)
    }

    fn springtail_remote_clone(remote: Option<&Remote>, process: Name) -> Name {
        Ok(need(remote, "remote")?.clone_process(process)?)
    }

    fn springtail_remote_kill(remote: Option<&Remote>, process: Name) {
        Ok(need(remote, "remote")?.kill(process)?)
    }

    fn springtail_remote_release(remote: Option<&Remote>, process: Name) {
        Ok(need(remote, "remote")?.release(process)?)
    }

    fn springtail_remote_join(remote: Option<&Remote>, process: Name, results: Output<usize>) {
        returned(need(remote, "remote")?.join(process)?, &results)
    }

    fn springtail_remote_get(remote: Option<&Remote>, process: Name, property: i32) -> i64 {
        need(remote, "remote")?.inspect(process, |process| get(process, property))?.ok_or_else(is_running)?
    }

    fn springtail_remote_backtrace(
        remote: Option<&Remote>, process: Name, depth: usize, visit: Option<PlaceVisitor>, data: Data,
    ) {
        let trace = need(remote, "remote")?.inspect(process, |process| process.backtrace(depth))?;
        show_trace(&trace.ok_or_else(is_running)?, visit, data)
    }

    fn springtail_remote_interrupt(remote: Option<&Remote>) {
        need(remote, "remote").map(Remote::interrupt)
    }
}
