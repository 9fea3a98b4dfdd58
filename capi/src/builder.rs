//! A function that C is building: its state, its ids, and all that makes no instruction.

use std::sync::Arc;

use springtail::ir::{
    self, Block, FileId, FunctionBuilder, Run, SlotData, SourcePos, Unfinished, Value, Variable,
};
use springtail_guest::boundary::{Array, Text, boxed, catch, need};
use springtail_guest::error::{Error, Result, misuse};
use springtail_guest::{fallible, infallible};

use crate::constants::{size, type_number, value_type};
use crate::id::{self, Kind, Stamp};
use crate::module::{Module, Shared, change, shared};

/// Exports functions that take a builder first. They do nothing once one has failed, and `finish` reports that.
macro_rules! builds {
    ($(fn $name:ident($b:ident $(, $param:ident: $type:ty)* $(,)?) $(-> $result:ty)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(builder: Option<&mut Builder>, $($param: $type),*) $(-> $result)? {
            builder.and_then(|builder| builder.step(stringify!($name), move |$b| $body)).unwrap_or_default()
        }
    )*};
}

pub(crate) use builds;

pub struct Builder {
    pub shared: Arc<Shared>,
    function: u64,
    stamp: Stamp,
    body: Option<Unfinished>,
    /// Stands in for the module in the many operations that do not read it, so that they take no lock.
    empty: ir::Module,
    /// The blocks that have been given arguments.
    edges: Vec<(Block, Vec<Value>)>,
    /// The results of each instruction that has several, in rising order.
    results: Vec<Run<Value>>,
    /// The symbols that the body names. One may be freed, and its index used again, before the body is finished.
    pub symbols: Vec<u64>,
    error: Option<Box<Error>>,
}

fn resume<T>(
    body: &mut Option<Unfinished>,
    module: &mut ir::Module,
    work: impl FnOnce(&mut FunctionBuilder) -> T,
) -> T {
    let mut builder = body.take().expect("a builder that has panicked does nothing more").resume(module);
    let result = work(&mut builder);
    *body = Some(builder.suspend());
    result
}

impl Builder {
    pub fn step<T>(&mut self, name: &str, work: impl FnOnce(&mut Builder) -> Result<T>) -> Option<T> {
        self.error
            .is_none()
            .then(|| catch(name, || work(self)))?
            .map_err(|error| self.error = Some(error))
            .ok()
    }

    /// Does what does not read the module.
    pub fn run<T>(&mut self, work: impl FnOnce(&mut FunctionBuilder) -> T) -> Result<T> {
        Ok(resume(&mut self.body, &mut self.empty, work))
    }

    /// The same, for what gives a value.
    pub fn make(&mut self, work: impl FnOnce(&mut FunctionBuilder) -> Value) -> Result<u64> {
        self.run(work).map(|value| self.value_id(value))
    }

    /// Does what reads the module.
    pub fn run_in_module<T>(
        &mut self,
        work: impl FnOnce(&mut FunctionBuilder, &Shared) -> Result<T>,
    ) -> Result<T> {
        let Builder { shared, body, .. } = self;
        shared.with(|module| resume(body, module, |builder| work(builder, shared)))
    }

    pub fn value_id(&self, value: Value) -> u64 {
        self.stamp.id(Kind::Value, value.index())
    }

    /// The id of the first of an instruction's results, or 0.
    pub fn results_id(&mut self, results: Run<Value>) -> u64 {
        self.results.extend(Some(results).filter(|results| results.len() > 1));
        results.get(0).map_or(0, |first| self.value_id(first))
    }

    pub fn value(&self, id: u64) -> Result<Value> {
        self.stamp.index(Kind::Value, id).map(Value::new)
    }

    pub fn each<const N: usize>(&self, ids: [u64; N]) -> Result<[Value; N]> {
        ids.iter().try_for_each(|&id| self.value(id).map(drop))?;
        Ok(ids.map(|id| Value::new(id::index(id))))
    }

    /// A value, or 0 for none.
    pub fn optional(&self, id: u64) -> Result<Option<Value>> {
        (id != 0).then(|| self.value(id)).transpose()
    }

    pub fn values(&self, ids: &Array<u64>, count: usize) -> Result<Vec<Value>> {
        ids.get(count, "values")?.iter().map(|&id| self.value(id)).collect()
    }

    fn block(&self, id: u64) -> Result<Block> {
        self.stamp.index(Kind::Block, id).map(Block::new)
    }

    /// A block, with its arguments if it has been given any.
    pub fn target(&self, id: u64) -> Result<(Block, Vec<Value>)> {
        if !Kind::Edge.has(id) {
            return Ok((self.block(id)?, Vec::new()));
        }
        self.edges.get(self.stamp.index(Kind::Edge, id)?).cloned().ok_or_else(|| id::wrong(Kind::Edge, id))
    }

    fn variable(&self, id: u64) -> Result<Variable> {
        self.stamp.index(Kind::Variable, id).map(Variable::new)
    }

    fn position(&self, file: u64, line: u32, column: u32) -> Result<SourcePos> {
        Ok(SourcePos { file: FileId::new(self.shared.stamp.index(Kind::File, file)?), line, column })
    }

    fn param(&mut self, block: Block, index: usize) -> Result<u64> {
        let params = self.run(|f| f.block_params(block))?;
        let missing = || misuse(format!("there is no parameter {index} among {}", params.len()));
        Ok(self.value_id(params.get(index).ok_or_else(missing)?))
    }
}

fallible! {
    fn springtail_builder_new(module: Option<&Module>, function: u64) -> Option<Box<Builder>> {
        let shared = shared(module)?.clone();
        let body = Some(shared.with(|module| {
            let function = shared.function(module, function)?;
            change(module, |module| module.build_function(function).map(FunctionBuilder::suspend))
        })?);
        let (empty, edges, results, symbols, error) = Default::default();
        boxed(Builder { shared, function, stamp: Stamp::fresh(), body, empty, edges, results, symbols, error })
    }

    fn springtail_builder_finish(builder: Option<Box<Builder>>) {
        let Builder { shared, function, body, symbols, error, .. } = *need(builder, "builder")?;
        shared.with(|module| {
            let function = shared.function(module, function)?;
            if let Some(error) = error {
                return Err(error.in_body(module.name(function)));
            }
            if symbols.iter().any(|&symbol| shared.symbol(module, symbol).is_err()) {
                return Err(misuse(format!("@{} uses a symbol that has been freed", module.name(function))));
            }
            let body = body.expect("a panic leaves an error");
            change(module, |module| body.resume(module).finish())
        })
    }
}

infallible! {
    fn springtail_builder_free(builder: Option<Box<Builder>>) {
        drop(builder);
    }
}

builds! {
    fn springtail_build_noinline(b) {
        b.run(|f| f.set_noinline())
    }

    fn springtail_build_nopoll(b) {
        b.run(|f| f.set_nopoll())
    }

    fn springtail_build_own_position(b, file: u64, line: u32, column: u32) {
        let position = b.position(file, line, column)?;
        b.run(|f| f.set_own_position(position))
    }

    fn springtail_build_position(b, file: u64, line: u32, column: u32) {
        let position = (file != 0).then(|| b.position(file, line, column)).transpose()?;
        b.run(|f| f.set_position(position))
    }

    fn springtail_build_name(b, value_or_block: u64, name: Text) {
        let name = name.get("name")?;
        if Kind::Block.has(value_or_block) {
            let block = b.block(value_or_block)?;
            return b.run(|f| f.name_block(block, name));
        }
        let value = b.value(value_or_block)?;
        b.run(|f| f.name_value(value, name))
    }

    fn springtail_build_type_of(b, value: u64) -> u64 {
        let value = b.value(value)?;
        b.run(|f| f.ty(value).map_or(0, type_number))
    }

    fn springtail_build_param(b, index: usize) -> u64 {
        b.param(Block::ENTRY, index)
    }

    fn springtail_build_result(b, first: u64, index: usize) -> u64 {
        let first = b.value(first)?.index();
        let found = b.results.binary_search_by_key(&first, |results| results.range().start);
        let results = found.map_or(Run::new(first..first + 1), |place| b.results[place]);
        let missing = || misuse(format!("there is no result {index} among {}", results.len()));
        Ok(b.value_id(results.get(index).ok_or_else(missing)?))
    }

    fn springtail_build_block(b, params: Array<u64>, count: usize) -> u64 {
        let params = params.get(count, "types")?.iter().map(|&ty| value_type(ty)).collect::<Result<Vec<_>>>()?;
        b.run(|f| f.block(&params)).map(|block| b.stamp.id(Kind::Block, block.index()))
    }

    fn springtail_build_handler_block(b, is_traced: bool) -> u64 {
        let handler = b.run(|f| f.handler_block())?;
        if is_traced {
            b.run(|f| f.set_traced(handler))?;
        }
        Ok(b.stamp.id(Kind::Block, handler.index()))
    }

    fn springtail_build_block_param(b, block: u64, index: usize) -> u64 {
        b.param(b.block(block)?, index)
    }

    fn springtail_build_cold(b, block: u64) {
        let block = b.block(block)?;
        b.run(|f| f.set_cold(block))
    }

    fn springtail_build_catch(b, block: u64, handler: u64) {
        let (block, handler) = (b.block(block)?, b.block(handler)?);
        b.run(|f| f.set_handler(block, handler))
    }

    fn springtail_build_in(b, block: u64) {
        let block = b.block(block)?;
        b.run(|f| f.switch_to(block))
    }

    fn springtail_build_current_block(b) -> u64 {
        b.run(|f| f.current_block()).map(|block| b.stamp.id(Kind::Block, block.index()))
    }

    fn springtail_build_is_terminated(b) -> bool {
        b.run(|f| f.is_terminated())
    }

    fn springtail_build_edge(b, block: u64, args: Array<u64>, count: usize) -> u64 {
        b.edges.push((b.block(block)?, b.values(&args, count)?));
        Ok(b.stamp.id(Kind::Edge, b.edges.len() - 1))
    }

    fn springtail_build_variable(b, ty: u64) -> u64 {
        let ty = value_type(ty)?;
        b.run(|f| f.variable(ty)).map(|variable| b.stamp.id(Kind::Variable, variable.index()))
    }

    fn springtail_build_set(b, variable: u64, value: u64) {
        let (variable, value) = (b.variable(variable)?, b.value(value)?);
        b.run(|f| f.set(variable, value))
    }

    fn springtail_build_get(b, variable: u64) -> u64 {
        let variable = b.variable(variable)?;
        b.make(|f| f.get(variable))
    }

    fn springtail_build_slot(
        b, bytes: i64, align: u32, refs: Array<u32>, ref_count: usize, stackptrs: Array<u32>, stackptr_count: usize,
    ) -> u64 {
        let (refs, stackptrs) = (refs.get(ref_count, "refs")?, stackptrs.get(stackptr_count, "stackptrs")?);
        let data = SlotData::new(size(bytes)?).align(align).refs(refs.to_vec()).stackptrs(stackptrs.to_vec());
        let slot = b.run(|f| f.slot(data))?;
        b.make(|f| f.slot_address(slot))
    }
}
