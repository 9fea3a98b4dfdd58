//! The outline of a program, and how one is drawn at random.
//!
//! Each plan draws its own mix of steps and types, and leaves many out altogether. A program that does
//! little but divide `i64`s reaches states that an even mix never would.

use quickcheck::{Arbitrary, Gen};
use springtail_ir::{CallConv, Type};

use crate::random::{Random, mix};

/// The outline of a program. [`Plan::module`] writes it out.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub(super) seed: u64,
    /// The first is `@main`.
    pub(super) functions: Vec<FunctionPlan>,
    /// The results that functions can have. They are few, so that functions can tail-call each other.
    pub(super) result_lists: Vec<Vec<Place>>,
    /// The number types to prefer, with repeats for weight.
    pub(super) types: Vec<Type>,
    /// Whether the program may really trap, or call an import that does not return.
    pub(super) may_end_early: bool,
    /// The checksum takes only the values whose ids have these lowest bits. Shrinking adds to them.
    pub(super) focus: Vec<bool>,
    /// Whether it only computes and calls: it has no import, pointer, slot or `ref`.
    pub(super) is_plain: bool,
    /// Present if `@main` is a `guest` function.
    pub(super) guest: Option<GuestPlan>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct GuestPlan {
    pub counts_polls: bool,
    pub pinned_words: u8,
    /// Whether its objects are in the bundled heap. That finds no roots in native frames, so these are all `nogc`.
    pub has_bundled_heap: bool,
}

/// The parameters and the results of a function that a process can start in.
pub(super) const ENTRY_PLACES: &[Place] =
    &[Place { id: 1, kind: Kind::Number(Type::Word) }, Place { id: 2, kind: Kind::Reference }];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct FunctionPlan {
    pub seed: u64,
    pub conv: CallConv,
    pub nogc: bool,
    pub preserve_all: bool,
    pub nopoll: bool,
    /// Whether it takes and gives [`ENTRY_PLACES`].
    pub is_entry: bool,
    pub has_checksum: bool,
    pub has_positions: bool,
    pub params: Vec<Place>,
    pub result_list: usize,
    pub variables: Vec<Place>,
    /// A seed for each stack slot.
    pub slots: Vec<u64>,
    pub blocks: Vec<BlockPlan>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct BlockPlan {
    pub seed: u64,
    pub cold: bool,
    pub params: Vec<Place>,
    pub steps: Vec<Step>,
    pub exit: Exit,
    /// Indices of blocks other than the entry.
    pub targets: Vec<usize>,
    /// The block to go on at after an exception. Neither is the entry.
    pub catch: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Exit {
    Return,
    TailCall,
    /// A jump if there is one target, else a branch.
    Branch,
    Switch,
}

/// A parameter, result or variable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Place {
    pub id: u64,
    pub kind: Kind,
}

/// A type, and what may be done with a value of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// An integer or float that owes nothing to any address.
    Number(Type),
    /// A `ref` to an object.
    Object,
    /// A `ref` to an object, or an immediate.
    Reference,
    /// A `word` that is the address of `REGION` bytes, aligned to eight and all set.
    Pointer,
    /// A `stackptr` to such bytes.
    Stack,
    /// A `stackptr` to a record of `write/stack.rs`.
    Link,
}

impl Kind {
    pub fn is_on_stack(self) -> bool {
        self.ty() == Type::StackPtr
    }

    pub fn ty(self) -> Type {
        match self {
            Kind::Number(ty) => ty,
            Kind::Object | Kind::Reference => Type::Ref,
            Kind::Pointer => Type::Word,
            Kind::Stack | Kind::Link => Type::StackPtr,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Step {
    pub seed: u64,
    pub action: Action,
    /// Whether other steps may come between the parts of this one.
    pub is_mixed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Unary,
    Binary,
    Divide,
    Overflow,
    Compare,
    Convert,
    Select,
    Idiom,
    Load,
    Store,
    LoadAndOperate,
    Update,
    CopyOrFill,
    Atomic,
    Pointer,
    Reference,
    Call,
    Import,
    Collect,
    Variadic,
    Diamond,
    EarlyEnd,
    Pressure,
    Observe,
    Get,
    Set,
    /// A call to the function with this seed.
    CallTo(u64),
    Try,
    Throw,
    Poll,
    Context,
    Stack,
    ByValue,
    Process,
    Yield,
    Ask,
    Graph,
}

impl Action {
    /// Whether a plain program may do this.
    pub fn is_plain(self) -> bool {
        use Action::*;
        matches!(self, Unary | Binary | Divide | Overflow | Compare | Convert | Select | Idiom)
            || matches!(self, Call | CallTo(_) | Diamond | Pressure | Observe | Get | Set)
    }
}

/// Each action with its usual weight.
const ACTIONS: &[(Action, usize)] = &[
    (Action::Unary, 5),
    (Action::Binary, 10),
    (Action::Divide, 3),
    (Action::Overflow, 3),
    (Action::Compare, 3),
    (Action::Convert, 5),
    (Action::Select, 4),
    (Action::Idiom, 5),
    (Action::Load, 4),
    (Action::Store, 4),
    (Action::LoadAndOperate, 4),
    (Action::Update, 3),
    (Action::CopyOrFill, 2),
    (Action::Atomic, 3),
    (Action::Pointer, 1),
    (Action::Reference, 5),
    (Action::Call, 3),
    (Action::Import, 2),
    (Action::Collect, 3),
    (Action::Variadic, 1),
    (Action::Diamond, 3),
    (Action::EarlyEnd, 1),
    (Action::Pressure, 1),
    (Action::Observe, 2),
    (Action::Get, 3),
    (Action::Set, 3),
];

/// The same, for programs with `guest` functions.
const GUEST_ACTIONS: &[(Action, usize)] = &[
    (Action::Try, 5),
    (Action::Throw, 3),
    (Action::Poll, 5),
    (Action::Context, 4),
    (Action::Stack, 7),
    (Action::ByValue, 1),
    (Action::Process, 3),
    (Action::Yield, 3),
    (Action::Ask, 2),
    (Action::Call, 5),
];

impl Arbitrary for Plan {
    fn arbitrary(source: &mut Gen) -> Plan {
        // Bytes, because quickcheck favours a few extreme values of each integer type.
        let seed = (0..32).fold(0, |seed, _| mix(seed, u8::arbitrary(source).into()));
        let draws = [Plan::from_seed, Plan::guest_from_seed, Plan::heap_from_seed];
        source.choose(&draws).expect("there are some")(seed)
    }

    fn shrink(&self) -> Box<dyn Iterator<Item = Plan>> {
        let plan = self.clone();
        Box::new((0..).map_while(move |index| plan.simpler(index)))
    }
}

impl Plan {
    /// The plan that a seed stands for, which is the same on every machine. It has no `guest` function.
    pub fn from_seed(seed: u64) -> Plan {
        Plan::draw(seed, false, false)
    }

    /// The same, where `@main` and most other functions are `guest` ones.
    pub fn guest_from_seed(seed: u64) -> Plan {
        Plan::draw(seed, true, false)
    }

    /// The same again, with objects in the bundled heap.
    pub fn heap_from_seed(seed: u64) -> Plan {
        Plan::draw(seed, true, true)
    }

    /// A plan that only computes with numbers, branches and calls. Much of it can be changed at random, and it
    /// still has one meaning.
    pub fn plain_from_seed(seed: u64) -> Plan {
        let mut drawing = Drawing::new(Random(seed), false);
        drawing.kinds.retain(|kind| matches!(kind, Kind::Number(_)));
        drawing.actions.retain(|action| action.is_plain());
        let mut plan = Plan::draw_with(drawing, seed, false);
        plan.functions.iter_mut().for_each(|function| function.slots.clear());
        Plan { is_plain: true, ..plan }
    }

    /// Makes the small change that `choice` stands for: one more step, another seed for a step, or a simplification.
    pub fn change(&mut self, choice: u32) {
        let mut drawing = Drawing::new(Random(choice.into()), self.guest.is_some());
        let random = &mut drawing.random;
        let function = random.below(self.functions.len());
        let blocks = &mut self.functions[function].blocks;
        let block = random.below(blocks.len());
        let steps = &mut blocks[block].steps;
        let at = random.below(steps.len() + 1);
        match (random.below(4), steps.get_mut(at)) {
            (0, Some(step)) => step.seed = random.bits(),
            (1, _) => *self = self.simpler(random.below(64)).unwrap_or_else(|| self.clone()),
            _ => {
                let action = random.pick(&drawing.actions);
                steps.insert(at, Step { seed: random.bits(), action, is_mixed: true });
            }
        }
    }

    fn draw(seed: u64, has_guests: bool, has_bundled_heap: bool) -> Plan {
        Plan::draw_with(Drawing::new(Random(seed), has_guests), seed, has_bundled_heap)
    }

    fn draw_with(mut drawing: Drawing, seed: u64, has_bundled_heap: bool) -> Plan {
        let has_guests = drawing.has_guests;
        if has_bundled_heap {
            let share = drawing.actions.len().div_ceil(drawing.random.pick(&[12, 12, 30]));
            let actions = [Action::Graph, Action::Graph, Action::Graph, Action::Reference, Action::Collect];
            drawing.actions.extend(actions.repeat(share));
            drawing.kinds.extend([Kind::Object, Kind::Reference].repeat(2));
        }
        let result_lists = (0..drawing.random.between(1, 2)).map(|_| drawing.results()).collect::<Vec<_>>();
        let count = drawing.random.pick(&[1, 2, 3, 3, 4, 5, 7]) + usize::from(has_guests);
        let mut functions: Vec<_> =
            (0..count).map(|index| drawing.function(index, result_lists.len())).collect();

        for function in functions.iter_mut().filter(|function| function.conv != CallConv::Guest) {
            function.nogc |= has_bundled_heap;
        }

        // A tail call to a function with the caller's own parameters in another order makes cycles of moves.
        for index in 2..count {
            let sort = |function: &FunctionPlan| (function.conv == CallConv::Guest, function.is_entry);
            let is_alike =
                sort(&functions[index - 1]) == sort(&functions[index]) && !functions[index].is_entry;
            if drawing.random.chance(40) && is_alike {
                let (before, salt) = (functions[index - 1].clone(), drawing.random.bits());
                let function = &mut functions[index];
                (function.params, function.result_list) = (before.params, before.result_list);
                function.params.sort_by_key(|place| mix(salt, place.id));
            }
        }

        let mut calls = Vec::new();
        for callee in &functions[1..] {
            for _ in 0..drawing.random.between(1, 3) {
                calls.push(Step {
                    seed: drawing.random.bits(),
                    action: Action::CallTo(callee.seed),
                    is_mixed: true,
                });
            }
        }
        let main = &mut functions[0];
        let conv = if has_guests { CallConv::Guest } else { CallConv::C };
        (main.conv, main.nogc, main.preserve_all, main.is_entry) = (conv, false, false, has_guests);
        main.params = if has_guests { ENTRY_PLACES.to_vec() } else { Vec::new() };
        main.blocks[0].steps.extend(calls);

        let may_end_early = drawing.random.chance(8);
        let guest = has_guests.then(|| GuestPlan {
            counts_polls: drawing.random.chance(50),
            pinned_words: drawing.random.pick(&[0, 0, 1, 2, 3, 4]),
            has_bundled_heap,
        });
        let (types, focus) = (drawing.types, Vec::new());
        Plan { seed, functions, result_lists, types, may_end_early, focus, is_plain: false, guest }
    }
}

struct Drawing {
    random: Random,
    types: Vec<Type>,
    kinds: Vec<Kind>,
    actions: Vec<Action>,
    has_guests: bool,
    /// The kinds of `stackptr`, with repeats for weight.
    stack_kinds: Vec<Kind>,
    /// Whether the function at hand is a `guest` one.
    is_guest: bool,
}

impl Drawing {
    fn new(mut random: Random, has_guests: bool) -> Drawing {
        let mut types = vec![random.pick(&[Type::I32, Type::I64, Type::Word])];
        for ty in [Type::I32, Type::I64, Type::Word, Type::F32, Type::F64] {
            types.extend(vec![ty; random.pick(&[0, 1, 1, 4])]);
        }
        let mut kinds: Vec<_> = types.iter().map(|&ty| Kind::Number(ty)).collect();
        kinds.extend([Kind::Object, Kind::Reference].repeat(random.pick(&[0, 1, 1, 5])));
        kinds.extend([Kind::Pointer].repeat(random.below(2)));
        let mut actions = vec![Action::Binary];
        for &(action, weight) in ACTIONS {
            actions.extend(vec![action; weight * random.pick(&[0, 0, 1, 1, 1, 4])]);
        }
        let mut stack_kinds = Vec::new();
        if has_guests {
            for &(action, weight) in GUEST_ACTIONS {
                actions.extend(vec![action; weight * random.pick(&[0, 1, 1, 2, 4])]);
            }
            stack_kinds = [Kind::Stack, Kind::Stack, Kind::Link].repeat(random.pick(&[0, 1, 1, 3]));
        }
        Drawing { random, types, kinds, actions, has_guests, stack_kinds, is_guest: false }
    }

    fn places(&mut self, limits: &[usize]) -> Vec<Place> {
        let most = self.random.pick(limits);
        let count = self.random.between(most / 3, most);
        let kinds = [&self.kinds[..], if self.is_guest { &self.stack_kinds } else { &[] }].concat();
        (0..count).map(|_| Place { id: self.random.bits(), kind: self.random.pick(&kinds) }).collect()
    }

    /// A pointer may be to a frame, so none is returned.
    fn results(&mut self) -> Vec<Place> {
        self.places(&[1, 3, 3, 6, 20]).into_iter().filter(|place| place.kind != Kind::Pointer).collect()
    }

    fn function(&mut self, index: usize, result_lists: usize) -> FunctionPlan {
        self.is_guest = self.has_guests && (index == 0 || self.random.chance(78));
        let mut function = self.native_function(result_lists);
        if self.is_guest {
            (function.conv, function.nogc, function.nopoll) =
                (CallConv::Guest, false, self.random.chance(15));
            function.has_positions = self.random.chance(60);
            if self.random.chance(25) {
                (function.is_entry, function.params) = (true, ENTRY_PLACES.to_vec());
            }
            let (count, covered) = (function.blocks.len(), self.random.pick(&[0, 0, 30, 90]));
            if count > 1 {
                let catches = [(); 2].map(|()| self.random.between(1, count - 1));
                for block in &mut function.blocks[1..] {
                    block.catch = self.random.chance(covered).then(|| self.random.pick(&catches));
                }
            }
        }
        function
    }

    fn native_function(&mut self, result_lists: usize) -> FunctionPlan {
        let block_count = self.random.pick(&[1, 1, 2, 3, 4, 5, 6, 8, 12]);
        let most_steps = self.random.pick(&[2, 12, 30, 60]) / block_count + 1;
        let backwards = self.random.pick(&[0, 20, 40]);
        FunctionPlan {
            seed: self.random.bits(),
            conv: if self.random.chance(70) { CallConv::Tail } else { CallConv::C },
            nogc: self.random.chance(15),
            preserve_all: self.random.chance(12),
            nopoll: false,
            is_entry: false,
            has_checksum: self.random.chance(92),
            has_positions: self.random.chance(20),
            params: self.places(&[2, 5, 10, 20, 20]),
            result_list: self.random.below(result_lists),
            variables: self.places(&[0, 2, 5, 16]),
            slots: (0..self.random.pick(&[0, 0, 0, 1, 2, 4])).map(|_| self.random.bits()).collect(),
            blocks: (0..block_count)
                .map(|index| self.block(index, block_count, most_steps, backwards))
                .collect(),
        }
    }

    /// Any block may branch back to any other, so loops often have several entries.
    fn block(&mut self, index: usize, count: usize, most_steps: usize, backwards: usize) -> BlockPlan {
        let is_last = index + 1 == count;
        let (exit, target_count) = match self.random.below(20) {
            _ if is_last && (index == 0 || self.random.chance(85)) => {
                (self.random.pick(&[Exit::Return, Exit::TailCall]), 0)
            }
            0 if index > 0 => (Exit::Return, 0),
            1 if index > 0 => (Exit::TailCall, 0),
            0..=5 => (Exit::Branch, 1),
            6..=8 => (Exit::Switch, self.random.between(1, 6)),
            _ => (Exit::Branch, 2),
        };
        let mut targets: Vec<_> = (0..target_count)
            .map(|position| match position {
                0 if !is_last && self.random.chance(85) => index + 1,
                _ if is_last || (index > 0 && self.random.chance(backwards * 3 / 2)) => {
                    self.random.between(1, index)
                }
                _ => self.random.between(index + 1, count - 1),
            })
            .collect();
        if self.random.chance(50) {
            targets.reverse();
        }
        let step_count = self.random.between(0, 2 * most_steps);
        let mut step =
            || Step { seed: self.random.bits(), action: self.random.pick(&self.actions), is_mixed: true };
        BlockPlan {
            steps: (0..step_count).map(|_| step()).collect(),
            seed: self.random.bits(),
            cold: self.random.chance(15),
            params: if index == 0 { Vec::new() } else { self.places(&[0, 0, 2, 4, 18]) },
            exit,
            targets,
            catch: None,
        }
    }
}
