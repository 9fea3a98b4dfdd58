//! Signatures with C's types in them.
//!
//! The `params` and `results` of every [`Signature`] are the types of IR values. Where C needs to know more,
//! the signature also has [`CTypes`], and only what moves values across a call reads those.

use std::sync::Arc;

use crate::{CType, CallConv, DataModel, Signature, Type};

/// What C knows of a signature that has a narrow integer, an aggregate, or listed variadic arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CTypes {
    /// The parameters, then any variadic arguments that are listed.
    pub params: Vec<CType>,
    /// How many of those come before the `...`.
    pub fixed: usize,
    /// The result.
    pub result: Option<CType>,
}

impl CTypes {
    /// The result if it is an aggregate. Its address then comes before the parameters.
    #[inline]
    pub fn aggregate_result(&self) -> Option<&CType> {
        self.result.as_ref().filter(|result| result.as_aggregate().is_some())
    }

    /// Whether a parameter or the result is an aggregate.
    pub fn has_aggregate(&self) -> bool {
        self.params.iter().chain(&self.result).any(|ty| ty.as_aggregate().is_some())
    }

    fn value_types(&self) -> (Vec<Type>, Vec<Type>) {
        let params = self.aggregate_result().into_iter().chain(&self.params);
        let results = self.result.iter().filter(|_| self.aggregate_result().is_none());
        (params.map(CType::value_type).collect(), results.map(CType::value_type).collect())
    }

    /// Says what is wrong with these as the types of `signature`, if anything.
    pub(crate) fn fault(&self, signature: &Signature) -> Option<&'static str> {
        let types = || self.params.iter().chain(&self.result);
        let (params, results) = self.value_types();
        if !signature.conv.is_c() {
            Some("only `c` and `stdcall` signatures have narrow integers, structs and unions")
        } else if params != signature.params
            || results != signature.results
            || self.fixed < self.params.len() && !signature.variadic
        {
            Some("the signature has been changed, and no longer fits its C types")
        } else if types().filter_map(CType::as_aggregate).any(|aggregate| aggregate.is_array()) {
            Some("C passes no array by value; put it in a struct, or pass its address as a `word`")
        } else if self.params[self.fixed..].contains(&CType::F32) {
            Some("C never passes an f32 as a variadic argument; `promote` it to f64")
        } else {
            types().find_map(CType::fault)
        }
    }
}

impl Signature {
    /// A `c` or `stdcall` signature from C's types, with no marks.
    ///
    /// An aggregate parameter is an address. For an aggregate result, the function has no result and an extra
    /// first parameter: the address to which the result goes.
    ///
    /// ```
    /// # mod springtail { pub use springtail_ir as ir; }
    /// use springtail::ir::{CType, CallConv, Signature, Type};
    ///
    /// let div_t = CType::structure([CType::I32, CType::I32])?;
    /// let div = Signature::from_c(CallConv::C, &[CType::I32, CType::I32], Some(div_t));
    /// assert_eq!(div.params, [Type::Word, Type::I32, Type::I32]);
    /// assert_eq!(div.results, []);
    /// # Ok::<(), springtail_ir::Error>(())
    /// ```
    pub fn from_c(conv: CallConv, params: &[CType], result: Option<CType>) -> Signature {
        let types = CTypes { params: params.to_vec(), fixed: params.len(), result };
        Signature::new(conv, &[], &[]).with_c_types(types)
    }

    /// Makes the signature variadic, and lists arguments that follow the `...`. A call needs that only to
    /// pass an aggregate or a narrow integer there.
    pub fn variadic_with(self, arguments: &[CType]) -> Signature {
        if self.results.len() > 1 {
            // The module will refuse it.
            return self.variadic();
        }
        let mut types = self.to_c_types();
        types.params.extend_from_slice(arguments);
        self.variadic().with_c_types(types)
    }

    fn with_c_types(self, types: CTypes) -> Signature {
        let (params, results) = types.value_types();
        let is_plain = types.fixed == types.params.len()
            && types.params.iter().chain(&types.result).all(|ty| matches!(ty, CType::Value(_)));
        Signature { params, results, c_types: (!is_plain).then(|| Arc::new(types)), ..self }
    }

    /// The C types, unless [`params`](Signature::params) and [`results`](Signature::results) say it all.
    #[inline]
    #[doc(hidden)]
    pub fn c_types(&self) -> Option<&CTypes> {
        self.c_types.as_deref()
    }

    /// The C types of any signature, with its first result.
    #[doc(hidden)]
    pub fn to_c_types(&self) -> CTypes {
        self.c_types().cloned().unwrap_or_else(|| CTypes {
            params: self.params.iter().map(|&ty| ty.into()).collect(),
            fixed: self.params.len(),
            result: self.results.first().map(|&ty| ty.into()),
        })
    }

    /// The size of the parameters, each in whole words: the `N` of a `stdcall` function's `_name@N`.
    #[doc(hidden)]
    pub fn parameter_bytes(&self, model: DataModel) -> u64 {
        let in_words = |ty: &CType| u64::from(ty.size(model).next_multiple_of(model.word.bytes()));
        self.to_c_types().params.iter().map(in_words).sum()
    }
}
