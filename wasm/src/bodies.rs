//! Validating and translating a module's bodies one at a time, for a JIT that asks for each at its first call.

use std::collections::BTreeMap;
use std::fmt;

use springtail_ir::{FuncId, Module};
use wasmparser::{FuncToValidate, Parser, ValidPayload, Validator, ValidatorResources};

use crate::instance::Instance;
use crate::{Error, FEATURES, function};

pub type Validation = FuncToValidate<ValidatorResources>;

/// The bodies that [`translate_lazily`](crate::translate_lazily) has left out of its module.
pub struct Bodies {
    bytes: Vec<u8>,
    instance: Instance,
    validations: BTreeMap<FuncId, Validation>,
}

/// Validates all of a module but its bodies, and gives what each of those needs.
pub fn validate_sections(bytes: &[u8]) -> Result<Vec<Validation>, Error> {
    let (mut validator, mut parser, mut bodies) =
        (Validator::new_with_features(FEATURES), Parser::new(0), Vec::new());
    parser.set_features(FEATURES);
    for payload in parser.parse_all(bytes) {
        if let ValidPayload::Func(body, _) = validator.payload(&payload?)? {
            bodies.push(body);
        }
    }
    Ok(bodies)
}

/// Validates and translates one body.
pub fn define(
    module: &mut Module,
    instance: &Instance,
    bytes: &[u8],
    validation: &Validation,
) -> Result<(), Error> {
    let &Validation { ref resources, index, ty, features } = validation;
    let body = instance.sections.body(bytes, index as usize).expect("only a body is validated");
    let validator = || FuncToValidate { resources, index, ty, features }.into_validator(Default::default());
    // That the body is not valid matters most, and the validator alone says best why.
    function::translate(module, instance, validator(), &body)
        .or_else(|error| validator().validate(&body).map_err(Error::from).and(Err(error)))
}

impl Bodies {
    pub(crate) fn new(bytes: Vec<u8>, instance: Instance, validations: Vec<Validation>) -> Bodies {
        let validations =
            validations.into_iter().map(|it| (instance.functions[it.index as usize], it)).collect();
        Bodies { bytes, instance, validations }
    }

    /// The functions that are declared and have no body yet.
    pub fn functions(&self) -> impl Iterator<Item = FuncId> {
        self.validations.keys().copied()
    }

    /// Validates and translates one of them. `module` must be the translation's.
    pub fn define(&self, module: &mut Module, id: FuncId) -> Result<(), Error> {
        let unknown = || Error::unsupported("the function is not one of the module's bodies", 0);
        define(module, &self.instance, &self.bytes, self.validations.get(&id).ok_or_else(unknown)?)
    }
}

impl fmt::Debug for Bodies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bodies").field("count", &self.validations.len()).finish_non_exhaustive()
    }
}
