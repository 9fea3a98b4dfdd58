//! The services that `guest` code imports from the runtime, which the interpreter provides for itself.

use std::time::{Duration, Instant};

use super::guest::Exception;
use super::process::{Ask, Ending, Process, State, Wait};
use super::{Host, Interpreter, Stop};
use crate::service::{Service, check_entry};
use crate::{Error, FuncId, Scalar, Signature, TrapCode};

impl Interpreter<'_> {
    /// Calls a service for the host, while [`Host::call`] or [`Host::interrupted`] runs. What it asks for
    /// takes effect when `guest` code runs again.
    pub fn call_service(
        &mut self,
        host: &mut impl Host,
        service: Service,
        args: &[Scalar],
    ) -> Result<Option<Scalar>, Stop> {
        let results = service.types().1;
        service.check(args.iter().map(|arg| arg.ty()), results)?;
        self.pass_scalars(args);
        self.serve(host, service, &service.signature())?;
        Ok(results.first().map(|&ty| self.scalar(ty, self.passing[0])))
    }

    /// Runs a service on the arguments that are passing, and leaves its result passing.
    pub(super) fn serve(
        &mut self,
        host: &mut impl Host,
        service: Service,
        claimed: &Signature,
    ) -> Result<(), Stop> {
        service.check(claimed.params.iter().copied(), &claimed.results)?;
        let mut args = [0; 4];
        args.iter_mut().zip(&self.passing).for_each(|(arg, &bits)| *arg = bits);
        let result = match (service, self.scheduler.current) {
            (Service::Call, _) => self.call_back(host, args)?,
            (_, Some(_)) if service.is_of_heap() => {
                self.serve_heap(host, service, args)?.map_err(|code| self.ask_trap(code)).unwrap_or(0)
            }
            (_, Some(myself)) => self.serve_process(host, service, myself, args)?,
            (_, None) => {
                let message = format!(
                    "@{} is called outside a process; make `main` a `guest` function",
                    service.name()
                );
                return Err(Error::new(message).into());
            }
        };
        self.passing.clear();
        self.passing.extend(claimed.results.first().map(|_| result));
        Ok(())
    }

    fn serve_process(
        &mut self,
        host: &mut impl Host,
        service: Service,
        myself: u64,
        args: [u64; 4],
    ) -> Result<u64, Stop> {
        let [first, second, third, _] = args;
        let traced =
            usize::try_from(first).ok().and_then(|index| self.running().trace.as_ref()?.get(index).copied());
        let position = traced.and_then(|entry| entry.1);
        match service {
            Service::Spawn => {
                let entry = self.entry_at(host, first)?;
                let mut child = Process::new(entry, [second, third]);
                (child.stack_limit, child.trace_depth) =
                    (self.running().stack_limit, self.running().trace_depth);
                return Ok(self.scheduler.add(child));
            }
            Service::Myself => return Ok(myself),
            Service::Local => return Ok(self.running().local),
            Service::SetLocal => self.running().local = first,
            Service::Yield => self.suspend(Wait::Turn),
            Service::Park => self.park(Wait::Wake),
            Service::ParkFor => {
                let time = Duration::from_nanos((first as i64).max(0) as u64);
                self.park(Wait::WakeUntil(Instant::now().checked_add(time)));
                // A timeout replaces this.
                return Ok(1);
            }
            Service::Halt => self.request(Ask::Halt(first)),
            Service::Throw => self.request(Ask::Throw(Exception { code: first, value: second })),
            Service::Charge => self.reductions = self.reductions.saturating_sub_unsigned(first),
            Service::SetStackLimit => (self.running().stack_limit, self.process_stack_limit) = (first, first),
            Service::SetTraceDepth => self.running().trace_depth = first.try_into().unwrap_or(usize::MAX),
            Service::TraceLength => return Ok(self.running().trace.as_ref().map_or(0, Vec::len) as u64),
            Service::TraceFunction | Service::TraceFile => {
                let name = match service {
                    Service::TraceFile => position.map(|at| &*self.module.files()[at.file.index()]),
                    _ => traced.map(|(id, _)| self.module.name(id)),
                };
                return Ok(name.map_or(Ok(0), |name| host.c_string(name))?);
            }
            Service::TraceLine => return Ok(position.map_or(0, |at| at.line.into())),
            Service::TraceColumn => return Ok(position.map_or(0, |at| at.column.into())),
            Service::PrintTrace => {
                let trace = self.running().trace.clone().unwrap_or_default();
                self.trace_lines(&trace).lines().skip(1).for_each(|line| eprintln!("{line}"));
            }
            _ => {
                let served = self.serve_named(service, myself, first);
                return Ok(served.map_err(|code| self.ask_trap(code)).unwrap_or(0));
            }
        }
        Ok(0)
    }

    /// The services that take the name of a process.
    fn serve_named(&mut self, service: Service, myself: u64, name: u64) -> Result<u64, TrapCode> {
        let process = self.scheduler.processes.get_mut(&name).ok_or(TrapCode::BadProcess)?;
        match (service, process.state) {
            (Service::Slices, _) => return Ok(process.slices),
            (Service::Join, State::Ended(status)) => return Ok(status),
            (Service::Result, State::Ended(_)) => return Ok(process.pair[0]),
            (Service::ResultValue, State::Ended(_)) => return Ok(process.pair[1]),
            (Service::Release, State::Ended(_)) => _ = self.scheduler.processes.remove(&name),
            (Service::Release, _) => process.is_released = true,
            (Service::Wake | Service::Kill, State::Ended(_)) => {}
            (Service::Wake, _) => self.scheduler.wake(name),
            (Service::Kill, _) if name == myself => self.request(Ask::Kill),
            (Service::Kill, _) => self.scheduler.end(name, Ending::Killed, [0; 2]),
            (Service::Join, _) if name != myself => self.suspend(Wait::End(name)),
            (Service::Clone, State::Waiting(_)) => return Ok(self.scheduler.add_clone(name)),
            (Service::Clone, _) if process.callbacks > 0 => return Err(TrapCode::Pinned),
            _ => return Err(TrapCode::BadProcess),
        }
        Ok(0)
    }

    fn ask_trap(&mut self, code: TrapCode) {
        self.request(Ask::Throw(self.trap_exception(code)));
    }

    fn suspend(&mut self, wait: Wait) {
        match self.running().callbacks {
            0 => self.request(Ask::Suspend(wait)),
            _ => self.ask_trap(TrapCode::Pinned),
        }
    }

    fn park(&mut self, wait: Wait) {
        let process = self.running();
        let was_woken = process.callbacks == 0 && std::mem::take(&mut process.has_wake);
        if !was_woken {
            self.suspend(wait);
        }
    }

    /// The function at `address`, which a process or a callback is to start in.
    fn entry_at(&self, host: &impl Host, address: u64) -> Result<FuncId, Error> {
        let id = host
            .function_at(address)
            .ok_or_else(|| Error::new(format!("there is no function at {address:#x}")))?;
        check_entry(self.module, id).map(|()| id)
    }

    fn call_back(
        &mut self,
        host: &mut impl Host,
        [entry, word, value, results]: [u64; 4],
    ) -> Result<u64, Stop> {
        let id = self.entry_at(host, entry)?;
        self.passing.clear();
        self.passing.extend([word, value]);
        let ending = self.run_callback(host, id, |_, ending| Ok(ending))?;
        let [word, value] = ending.leavings(self.passing.first_chunk().copied().unwrap_or_default());
        if results != 0 {
            let size = self.word.bytes();
            host.store(results, size, word)?;
            host.store(results + u64::from(size), size, value)?;
        }
        Ok(ending.status())
    }
}
