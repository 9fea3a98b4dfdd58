//! What a module can be turned into: text, a graph, a listing or an object file.

use std::ffi::c_char;

use springtail::ir;
use springtail_guest::boundary::{Output, boxed};
use springtail_guest::error::Result;
use springtail_guest::{fallible, infallible};

use crate::errors;
use crate::module::{Module, shared};
use crate::options::{Options, or_default};

/// Bytes, and a NUL after them.
pub struct Buffer(Vec<u8>);

pub fn buffer(bytes: impl Into<Vec<u8>>) -> Result<Option<Box<Buffer>>> {
    let mut bytes = bytes.into();
    bytes.push(0);
    boxed(Buffer(bytes))
}

infallible! {
    fn springtail_buffer_data(buffer: Option<&Buffer>) -> *const c_char {
        buffer.map_or(c"".as_ptr(), |buffer| buffer.0.as_ptr().cast())
    }

    fn springtail_buffer_size(buffer: Option<&Buffer>) -> usize {
        buffer.map_or(0, |buffer| buffer.0.len() - 1)
    }

    fn springtail_buffer_free(buffer: Option<Box<Buffer>>) {
        drop(buffer);
    }
}

fallible! {
    fn springtail_module_print(module: Option<&Module>) -> Option<Box<Buffer>> {
        shared(module)?.with(|module| buffer(ir::text::print(module)))
    }

    fn springtail_module_dot(module: Option<&Module>) -> Option<Box<Buffer>> {
        shared(module)?.with(|module| buffer(ir::text::dot(module)))
    }

    fn springtail_module_disassemble(module: Option<&Module>, options: Option<&Options>) -> Option<Box<Buffer>> {
        let options = or_default(options);
        shared(module)?.with(|module| {
            let listing = springtail::disassemble(module, &options.object_target(), options.options);
            buffer(listing.map_err(|error| errors::of(error, module))?)
        })
    }

    fn springtail_module_object(
        module: Option<&Module>, options: Option<&Options>, timings: Output<*mut Buffer>,
    ) -> Option<Box<Buffer>> {
        let options = or_default(options);
        let (object, times) = shared(module)?.with(|module| {
            let written = springtail::write_object_timed(module, &options.object_target(), options.options);
            written.map_err(|error| errors::of(error, module))
        })?;
        if timings.is_wanted() {
            timings.write(&[buffer(times.to_string())?.map(Box::into_raw).unwrap_or_default()]);
        }
        buffer(object)
    }
}
