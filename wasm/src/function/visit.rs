//! Validates and translates each operator as it is decoded, so that a body is decoded once.

use wasmparser::{FuncValidator, Operator, ValidatorResources, VisitOperator};

use super::Translator;
use crate::Error;

pub struct Visitor<'a> {
    pub validator: FuncValidator<&'a ValidatorResources>,
    pub(super) translator: Translator<'a>,
}

macro_rules! visit {
    ($(@$proposal:ident $name:ident $({ $($field:ident: $ty:ty),* })? => $method:ident ($($arity:tt)*))*) => {$(
        fn $method(&mut self $($(, $field: $ty)*)?) -> Result<(), Error> {
            self.validator.visitor(self.translator.offset).$method($($($field.clone()),*)?)?;
            self.translator.step(&Operator::$name $({ $($field),* })?)
        }
    )*};
}

impl<'a> VisitOperator<'a> for Visitor<'_> {
    type Output = Result<(), Error>;

    wasmparser::for_each_visit_operator!(visit);
}
