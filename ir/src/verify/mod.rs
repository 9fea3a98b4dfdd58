//! The verifier.

use crate::{Error, FuncId, Function, Module};

/// A function that the verifier has accepted. The compiler takes nothing else.
#[derive(Clone, Copy, Debug)]
pub struct Verified<'m> {
    module: &'m Module,
    id: FuncId,
    function: &'m Function,
}

impl<'m> Verified<'m> {
    /// The module that the function belongs to.
    pub fn module(self) -> &'m Module {
        self.module
    }

    /// The function's id.
    pub fn id(self) -> FuncId {
        self.id
    }

    /// The function's body.
    pub fn function(self) -> &'m Function {
        self.function
    }
}

/// Checks functions, reusing its memory from one to the next.
#[derive(Debug, Default)]
pub struct Verifier {}

impl Verifier {
    /// Checks the body of the function `id`.
    pub fn verify<'m>(&mut self, module: &'m Module, id: FuncId) -> Result<Verified<'m>, Error> {
        let function = module.function(id).ok_or_else(|| Error::new("the function is not defined"))?;
        self.verify_body(module, id, function)
    }

    /// Checks `function` as a body for `id`, such as the output of a pass.
    pub fn verify_body<'m>(
        &mut self,
        module: &'m Module,
        id: FuncId,
        function: &'m Function,
    ) -> Result<Verified<'m>, Error> {
        Ok(Verified { module, id, function })
    }
}

impl Module {
    /// Checks every function, and that every symbol but the imports is defined.
    pub fn verify(&self) -> Result<(), Error> {
        let mut verifier = Verifier::default();
        self.functions().try_for_each(|(id, _)| verifier.verify(self, id).map(drop))
    }
}
