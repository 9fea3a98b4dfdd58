//! Structs that `guest` code passes to a `c` function by value and gets back, from and to a stack that may move.

use springtail_ir::interp::Service;
use springtail_ir::{Address, CType, CallConv, FuncId, Linkage, Narrow, Signature, Type};

use super::Writer;
use crate::programs::plan::Kind;

impl Writer<'_> {
    pub(super) fn call_by_value(&mut self) {
        // Fields of one size leave no padding, and have one layout on every target.
        let choices = [
            (1, &[CType::U8][..]),
            (4, &[CType::I32, CType::F32]),
            (4, &[CType::F32]),
            (8, &[CType::I64, CType::F64]),
            (8, &[CType::F64]),
        ];
        let (bytes, types) = self.random.pick(&choices);
        let count = self.random.pick(&[2, 2, 3, 4, 5, 8]);
        let fields = (0..count).map(|_| types[self.random.below(types.len())].clone());
        let ty = CType::structure(fields.collect::<Vec<_>>()).expect("it is small");
        let callee = self.by_value_function(ty, bytes * count);

        let (from, number, to) = (self.any_pointer(), self.number(Type::I32), self.plain_slot(false));
        // It is not known to be set until the call has returned.
        self.scope.retain(|known| known.value != to);
        self.call_somehow(callee, &[to, number, from]);
        self.define(Kind::Stack, to);
        let length = self.b.word(bytes * count);
        self.digest(to, length);
    }

    /// A function that gives back its struct with one byte changed. It may move objects, and let others run.
    fn by_value_function(&mut self, ty: CType, size: i64) -> FuncId {
        let signature = Signature::from_c(CallConv::C, &[CType::I32, ty.clone()], Some(ty));
        let collect = self.random.chance(40).then(|| self.import("collect"));
        let give_way = self.random.chance(50).then(|| self.import_service(Service::Yield));
        let module = self.b.module();
        let name = format!("by_value{}", module.symbols().len());
        let id = module.declare_function(&name, Linkage::Local, signature).expect("it is new");
        let mut b = module.build_function(id).expect("it is not yet defined");
        let (to, number, from) = (b.param(0), b.param(1), b.param(2));
        let (zero, length, exit) = (b.word(0), b.word(size), b.exit_frame());
        collect.map(|collect| b.call(collect, &[exit]));
        give_way.map(|give_way| b.call(give_way, &[]));
        b.store(Address::new(from).offset(1).narrow(Narrow::U8), number);
        b.copy((to, zero), (from, zero), length);
        b.ret(&[]);
        b.finish().expect("it is well formed");
        id
    }
}
