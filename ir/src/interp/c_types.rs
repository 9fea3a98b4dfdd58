//! What the C types of a signature mean for a call to an interpreted function.

use super::arithmetic::Width;
use super::{Frame, Host, Interpreter, Stop};
use crate::{CType, CTypes, Narrow, Type};

impl Interpreter<'_> {
    /// Extends the narrow arguments that are passing, and gives `frame` its own copy of each aggregate.
    pub(super) fn receive_c_arguments(
        &mut self,
        host: &mut impl Host,
        frame: &mut Frame,
        types: &CTypes,
    ) -> Result<(), Stop> {
        for (index, ty) in (usize::from(types.aggregate_result().is_some())..).zip(&types.params) {
            match ty {
                CType::Value(_) => {}
                CType::Narrow(narrow) => self.extend_passing(index, *narrow),
                CType::Aggregate(_) => {
                    let size = ty.size(self.model).into();
                    let copy = self.reserve(host, frame, size, 8)?;
                    host.copy(copy, self.passing[index], size)?;
                    self.passing[index] = copy;
                }
            }
        }
        Ok(())
    }

    /// Extends the result that `frame` is passing, if it is narrow.
    #[inline]
    pub(super) fn extend_c_result(&mut self, frame: &Frame) {
        let types = self.module.function_signature(frame.id).c_types();
        if let Some(narrow) = types.and_then(|types| types.result.as_ref()?.as_narrow()) {
            self.extend_passing(0, narrow);
        }
    }

    fn extend_passing(&mut self, index: usize, narrow: Narrow) {
        let (width, bits) = (Width(8 * narrow.bytes()), &mut self.passing[index]);
        *bits = width.wrap(*bits);
        if narrow.is_signed() {
            *bits = Width::of(Type::I32, self.word).wrap(width.signed(*bits));
        }
    }
}
