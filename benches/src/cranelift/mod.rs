//! The peer: Cranelift, given the same IR and used as a careful embedder would use it.

mod convert;
mod flow;
mod inline;
mod operations;

use anyhow::{Context as _, Result, ensure};
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, ir as clif};
use cranelift_module::{DataDescription, FuncOrDataId, Linkage, Module as _, ModuleReloc};
use cranelift_object::{ObjectBuilder, ObjectModule};
use springtail::{Arch, Target};
use springtail_ir::{self as ir, DataId, FuncId, Module, Op, SymbolKind, WordSize};

use self::inline::Inliner;
use crate::measure::{Compilation, Stopwatch, peak_heap};

/// Cranelift, set up to compile one module for one machine.
pub struct Cranelift<'m> {
    module: &'m Module,
    isa: OwnedTargetIsa,
    object: ObjectModule,
    /// What each symbol of the module is to Cranelift.
    symbols: Vec<FuncOrDataId>,
}

impl<'m> Cranelift<'m> {
    /// For a 64-bit target, with the processor features that Springtail uses on it.
    pub fn new(module: &'m Module, target: &Target) -> Result<Self> {
        let has_tail_calls = module
            .functions()
            .any(|(_, function)| function.insts().iter().any(|inst| matches!(inst.op, Op::TailCall(..))));
        let mut flags = settings::builder();
        for (name, value) in [
            ("opt_level", "speed"),
            ("enable_verifier", "false"),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
            ("enable_multi_ret_implicit_sret", "true"),
            // Its tail calls need a frame pointer. Without them, leaves may go frameless as ours do.
            ("preserve_frame_pointers", if has_tail_calls { "true" } else { "false" }),
        ] {
            flags.set(name, value)?;
        }
        let mut isa = isa::lookup_by_name(&target.to_string())
            .with_context(|| format!("Cranelift cannot compile for {target}"))?;
        features(target).iter().try_for_each(|feature| isa.enable(feature))?;
        let isa = isa.finish(settings::Flags::new(flags))?;

        let names = cranelift_module::default_libcall_names();
        let mut object = ObjectModule::new(ObjectBuilder::new(isa.clone(), "cranelift", names)?);
        let mut symbols = Vec::new();
        for symbol in module.symbols().iter() {
            let declaration = module.declaration(symbol);
            let (name, linkage) = (&declaration.name, linkage(declaration.linkage));
            ensure!(!declaration.is_weak && !declaration.is_thread_local, "{name} is weak or thread-local");
            symbols.push(match declaration.kind {
                SymbolKind::Function(_, signature) => {
                    convert::check(module.signature(signature)).with_context(|| format!("in {name}"))?;
                    let signature = convert::signature(module.signature(signature), isa.default_call_conv());
                    FuncOrDataId::Func(object.declare_function(name, linkage, &signature)?)
                }
                SymbolKind::Data(id) => {
                    let writable = module.data(id).is_none_or(|data| data.writable);
                    FuncOrDataId::Data(object.declare_data(name, linkage, writable, false)?)
                }
            });
        }
        Ok(Cranelift { module, isa, object, symbols })
    }

    /// Compiles every function through one context. Each is converted just before, off the clock.
    pub fn compile(&self) -> Result<Compilation> {
        let (mut context, mut code) = (Context::new(), Vec::new());
        let (mut compilation, mut stopwatch) = (Compilation::default(), Stopwatch::start());
        for (id, _) in self.module.functions() {
            context.clear();
            self.convert(id, &mut context.func)?;
            compilation.preparing += stopwatch.lap();
            self.compile_function(id, &mut context)?;
            code.extend_from_slice(context.compiled_code().expect("it compiled").code_buffer());
            compilation.compiling += stopwatch.lap();
        }
        Ok(Compilation { code_size: code.len(), ..compilation })
    }

    /// The most heap that a new context needs for any one function.
    pub fn peak_memory(&self) -> Result<usize> {
        self.module.functions().try_fold(0, |most, (id, _)| {
            let mut context = Context::new();
            self.convert(id, &mut context.func)?;
            Ok(most.max(peak_heap(|| self.compile_function(id, &mut context))?))
        })
    }

    /// An object file of the module, for a program that is not position-independent. Cranelift's verifier
    /// checks the conversion on the way.
    pub fn write_object(self) -> Result<Vec<u8>> {
        self.write_object_with(None)
    }

    /// The same, with small functions inlined.
    pub fn write_inlined_object(self) -> Result<Vec<u8>> {
        let inliner = Inliner::new(&self)?;
        self.write_object_with(Some(inliner))
    }

    fn write_object_with(mut self, mut inliner: Option<Inliner>) -> Result<Vec<u8>> {
        let mut context = Context::new();
        for symbol in self.module.defined() {
            match (self.module.declaration(*symbol).kind, self.symbols[symbol.index()]) {
                (SymbolKind::Function(id, _), FuncOrDataId::Func(theirs)) => {
                    context.clear();
                    if inliner.is_some() {
                        inline::name_every_symbol(&self, &mut context.func);
                    }
                    self.convert(id, &mut context.func)?;
                    inliner.as_mut().map(|inliner| context.inline(inliner)).transpose()?;
                    context.verify(&*self.isa).with_context(|| format!("in {}", self.module.name(id)))?;
                    self.compile_function(id, &mut context)?;
                    let buffer = &context.compiled_code().expect("it compiled").buffer;
                    let relocations = buffer.relocs().iter();
                    let relocations: Vec<_> = relocations
                        .map(|it| ModuleReloc::from_mach_reloc(it, &context.func, theirs))
                        .collect();
                    let align = buffer.alignment.max(self.isa.function_alignment().preferred);
                    self.object.define_function_bytes(theirs, align.into(), buffer.data(), &relocations)?;
                }
                (SymbolKind::Data(id), FuncOrDataId::Data(theirs)) => {
                    let description = self.describe(id)?;
                    self.object.define_data(theirs, &description)?;
                }
                _ => unreachable!("a symbol keeps its kind"),
            }
        }
        Ok(self.object.finish().emit()?)
    }

    fn convert(&self, id: FuncId, out: &mut clif::Function) -> Result<()> {
        convert::function(self, id, out).with_context(|| format!("converting {}", self.module.name(id)))
    }

    fn compile_function(&self, id: FuncId, context: &mut Context) -> Result<()> {
        let compiled = context.compile(&*self.isa, &mut ControlPlane::default());
        compiled
            .map(drop)
            .map_err(|error| error.inner)
            .with_context(|| format!("in {}", self.module.name(id)))
    }

    fn describe(&self, id: DataId) -> Result<DataDescription> {
        let data = self.module.data(id).expect("the datum is defined");
        let mut image = data.image(WordSize::Bits64);
        let mut description = DataDescription::new();
        description.set_align(data.align.into());
        if image.bytes.is_empty() {
            description.define_zeroinit(image.size.try_into()?);
        } else {
            image.bytes.resize(image.size.try_into()?, 0);
            description.define(image.bytes.into());
        }
        for relocation in image.relocations {
            // The data form of a reference takes an addend, and may name a function too.
            let target = description.import_global_value(self.symbols[relocation.target.index()].into());
            description.write_data_addr(relocation.offset.try_into()?, target, relocation.addend);
        }
        Ok(description)
    }
}

fn linkage(linkage: ir::Linkage) -> Linkage {
    match linkage {
        ir::Linkage::Import => Linkage::Import,
        ir::Linkage::Local => Linkage::Local,
        ir::Linkage::Hidden => Linkage::Hidden,
        _ => Linkage::Export,
    }
}

/// Cranelift's names for Springtail's baseline and the target's optional features.
fn features(target: &Target) -> Vec<String> {
    let baseline =
        ["sse3", "ssse3", "sse41", "sse42", "popcnt"].into_iter().filter(|_| target.arch() == Arch::X86_64);
    let optional =
        target.features().flat_map(|name| if name == "bmi" { vec!["bmi1", "bmi2"] } else { vec![name] });
    baseline.chain(optional).map(|name| format!("has_{name}")).collect()
}
