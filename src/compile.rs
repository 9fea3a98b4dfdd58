//! Verifying and compiling many functions, on one thread or several.
//!
//! A function's code depends on nothing but its module, and results are put back in order. So the output,
//! and the error that is reported, are the same for any number of threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, panic, thread};

use springtail_codegen::{Compile, CompiledFunction};
use springtail_ir::{self as ir, FuncId, Module, Symbol, Verifier};

use crate::{OptLevel, Options, Target};

/// The time spent in each phase, summed over the threads. It is empty unless [`Options::timings`] is set.
///
/// It displays as one phase a line.
#[derive(Clone, Debug, Default)]
pub struct Timings(Vec<(&'static str, Duration)>);

impl Timings {
    /// Each phase's name and time, in the pipeline's order.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, Duration)> {
        self.0.iter().copied()
    }

    fn add(&mut self, phase: &'static str, time: Duration) {
        match self.0.iter_mut().find(|entry| entry.0 == phase) {
            Some(entry) => entry.1 += time,
            None => self.0.push((phase, time)),
        }
    }
}

impl fmt::Display for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter()
            .try_for_each(|(phase, time)| writeln!(f, "{phase:<10}{:>10.3} ms", time.as_secs_f64() * 1e3))
    }
}

/// Runs `work`, and adds its time to `total` if that is being measured.
fn timed<T>(total: &mut Option<Duration>, work: impl FnOnce() -> T) -> T {
    let Some(total) = total else { return work() };
    let start = Instant::now();
    let result = work();
    *total += start.elapsed();
    result
}

/// What one thread keeps from function to function.
struct Worker {
    verifier: Verifier,
    compiler: Box<dyn Compile>,
    scratch: CompiledFunction,
    verifying: Option<Duration>,
}

impl Worker {
    fn compile(&mut self, module: &Module, id: FuncId) -> Result<(FuncId, CompiledFunction), ir::Error> {
        let function = timed(&mut self.verifying, || self.verifier.verify(module, id))?;
        self.compiler.compile(function, &mut self.scratch)?;
        Ok((id, self.scratch.clone()))
    }
}

/// Compilers for one target, which keep their memory from batch to batch.
pub(crate) struct Compilers {
    target: Target,
    options: Options,
    threads: usize,
    workers: Vec<Worker>,
    /// Those of the other level.
    idle: Vec<Worker>,
    linking: Option<Duration>,
}

impl Compilers {
    /// A thread takes about as long to start as this many instructions take to compile.
    const INSTRUCTIONS_PER_THREAD: usize = 1000;

    pub fn new(target: Target, options: Options) -> Compilers {
        let threads = match options.threads {
            0 => thread::available_parallelism().map_or(1, usize::from),
            threads => threads,
        };
        let linking = options.timings.then_some(Duration::ZERO);
        Compilers { target, options, threads, workers: Vec::new(), idle: Vec::new(), linking }
    }

    /// Compiles at `level` from now on.
    pub fn at(&mut self, level: OptLevel) -> &mut Compilers {
        if std::mem::replace(&mut self.options.level, level) != level {
            std::mem::swap(&mut self.workers, &mut self.idle);
        }
        self
    }

    /// Compiles the functions among `symbols`, in order. The error is that of the first one that fails.
    pub fn compile(
        &mut self,
        module: &Module,
        symbols: &[Symbol],
    ) -> Result<Vec<(FuncId, CompiledFunction)>, ir::Error> {
        let ids: Vec<FuncId> =
            symbols.iter().filter_map(|&symbol| Some(module.as_function(symbol)?.0)).collect();
        let size: usize = ids.iter().filter_map(|&id| Some(module.function(id)?.insts().len())).sum();
        let threads = self.threads.min(ids.len()).min(size / Self::INSTRUCTIONS_PER_THREAD).max(1);
        while self.workers.len() < threads {
            self.workers.push(Worker {
                verifier: Verifier::default(),
                compiler: self.target.compiler(self.options),
                scratch: CompiledFunction::default(),
                verifying: self.options.timings.then_some(Duration::ZERO),
            });
        }
        let (first, others) = self.workers[..threads].split_at_mut(1);
        if others.is_empty() {
            return ids.iter().map(|&id| first[0].compile(module, id)).collect();
        }

        let next = AtomicUsize::new(0);
        let work = &|worker: &mut Worker| {
            let mut results = Vec::new();
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(&id) = ids.get(index) else { return results };
                let result = worker.compile(module, id);
                if result.is_err() {
                    // Every earlier function is already taken, so the first error is still found.
                    next.store(ids.len(), Ordering::Relaxed);
                }
                results.push((index, result));
            }
        };
        let results = thread::scope(|scope| {
            // If the system refuses a thread, the others do its share.
            let spawn = |worker| thread::Builder::new().spawn_scoped(scope, move || work(worker)).ok();
            let handles: Vec<_> = others.iter_mut().filter_map(spawn).collect();
            let mut results = work(&mut first[0]);
            for handle in handles {
                results.extend(handle.join().unwrap_or_else(|payload| panic::resume_unwind(payload)));
            }
            results
        });
        let mut in_order = Vec::from_iter(ids.iter().map(|_| None));
        results.into_iter().for_each(|(index, result)| in_order[index] = Some(result));
        in_order.into_iter().flatten().collect()
    }

    /// Runs `link`, and counts its time as the last phase.
    pub fn linking<T>(&mut self, link: impl FnOnce() -> T) -> T {
        timed(&mut self.linking, link)
    }

    pub fn timings(&self) -> Timings {
        let mut timings = Timings::default();
        let Some(linking) = self.linking else { return timings };
        for worker in self.workers.iter().chain(&self.idle) {
            timings.add("verify", worker.verifying.unwrap_or_default());
            worker.compiler.timings().iter().for_each(|(phase, time)| timings.add(phase, time));
        }
        timings.add("link", linking);
        timings
    }
}
