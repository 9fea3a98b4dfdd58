//! Each fault of a policy, or of a use of one, gets a clear error.

use springtail::ir::{Address, CallConv, Linkage, Module, Narrow, Signature, Type, text};

const GUEST: &str = "policy header 0, align 8, fresh 64, reserve @reserve, make @make
import fn c @loud()
nopoll fn guest @reserve(%c: word, %bytes: word) -> word {
    ret %bytes
}
nopoll fn guest @make(%c: word, %address: word, %layout: word, %payload: word) -> ref {
    %object = toref %address
    ret %object
}
";

fn native() -> String {
    GUEST.replace("nopoll fn guest", "fn c").replace("-> ref", "-> ref nogc")
}

#[track_caller]
fn refused(source: &str, cause: &str) {
    let errors = text::parse(source, "bad.sir").expect_err(source);
    assert!(errors[0].to_string().contains(cause), "{source}\n{errors:?}");
}

#[test]
fn a_policy_that_cannot_work_is_refused() {
    [GUEST, &native()].into_iter().for_each(|source| _ = text::parse(source, "good.sir").unwrap());
    let changes = [
        ("align 8", "align 1w + 4", "`align` is 12 with 8-byte words, but must be a power of two"),
        ("header 0", "header -1", "`header` is -1"),
        ("fresh 64", "fresh 64, fresh 64", "`fresh` is"),
        ("fresh 64", "flesh 64", "did you mean `fresh`?"),
        (", make @make", "", "needs a function for `make`"),
        ("make @make", "make @reserve", "`make` takes (word, word, word, word) and gives (ref)"),
        ("make @make", "make @loud", "in @loud: the function is not defined"),
        ("make @make", "make @none", "unknown symbol `@none`"),
        ("import", "policy bundled\nimport", "`policy` is"),
        ("nopoll fn guest @make", "fn guest @make", "must be `nopoll`"),
        ("nopoll fn guest @make", "fn tail @make", "either all `guest`, or all `c` or `tail`"),
        ("nopoll fn guest @make", "noinline nopoll fn guest @make", "cannot be `noinline`"),
        ("nopoll fn guest @make", "export weak nopoll fn guest @make", "cannot be weak"),
        ("ret %bytes", "tailcall @reserve(%c, %bytes)", "cannot be recursive"),
        ("ret %bytes", "ret @reserve", "cannot be recursive"),
        ("ret %bytes", "slot $s 1w refs 0\nret %bytes", "cannot have roots in a slot"),
        ("ret %bytes", "jump b\nb catch h:\nret 0\nh(%x: word, %y: ref):\nret 0", "cannot have a handler"),
        ("ret %bytes", "%x = alloc 0, 0\nret 0", "is not for a policy's own functions"),
        (
            "ret %object",
            "poll\nret %object",
            "at `poll`: a policy's `make` cannot throw or reach a safepoint",
        ),
        ("ret %object", "call @loud()\nret %object", "cannot throw or reach a safepoint"),
        ("ret %object", "call @reserve(0, 0)\nret %object", "cannot throw or reach a safepoint"),
        ("ret %object", "trap unreachable", "cannot throw or reach a safepoint"),
    ];
    for (old, new, cause) in changes {
        refused(&GUEST.replace(old, new), cause);
    }
    refused(&native().replace(" nogc", ""), "`make` is no safepoint, so it must be `nogc`");
}

#[test]
fn an_operation_that_cannot_work_is_refused() {
    let store = "fn c @store(%c: word, %o: ref, %i: word, %k: word, %v: ref) nogc { ret }\n";
    let barriered = native().replace("make @make", "make @make, store @store") + store;
    let cases = [
        ("", "guest", "%x = alloc 0, 0", "needs a policy"),
        ("policy bundled\n", "guest", "%x = alloc 0x10, 8", "tag is 1, which is not a pointer's unless"),
        ("policy bundled, tags 0x6e\n", "guest", "%x = alloc 0xff0000, %n", "`policy bundled, tags 0x6f`"),
        (GUEST, "c", "%x = alloc 0, 0 with %n", "the module's policy is for `guest` code"),
        (&native(), "guest", "%x = alloc 0, 0", "the module's policy is for `c` and `tail` code"),
        (&native(), "tail", "%x = load_ref [%o]", "takes a context"),
        (GUEST, "guest", "%x = load_ref [%o] with %n", "takes no context"),
        (GUEST, "guest", "store_ref [%n], %o", "the object is word, but must be ref"),
        (GUEST, "guest", "store_ref [%o], %n", "expected ref"),
        (GUEST, "guest", "%x = alloc 0, 8, %o, %o", "take 16 bytes with 8-byte words, but the size is 8"),
        (GUEST, "guest", "%x = alloc 0, 1w, 0:i64", "take 8 bytes with 4-byte words, but the size is 4"),
        (GUEST, "guest", "%x = alloc 0, %n, 0:i32, %o", "field 2 is a `ref`, but is not aligned"),
        (GUEST, "guest", "slot $s 8\n%x = alloc 0, 1w, $s", "field 1 is a `stackptr`"),
        (&barriered, "c", "copy_refs [%o], [%o], %n with %n", "needs it to have a `copy` too"),
        ("", "c", "%x: i32 = load [%n] release", "only a store can be a `release`"),
        ("", "c", "store [%n], 1.5:f64 release", "the value of a `release` is f64"),
        ("", "c", "store [%n], %n release trapping", "cannot be both `trapping` and a `release`"),
    ];
    for (policy, conv, line, cause) in cases {
        refused(&format!("{policy}fn {conv} @f(%o: ref, %n: word) {{\n{line}\nret\n}}"), cause);
    }
    refused(&(native() + "fn c @f() nogc {\n%x = alloc 0, 0 with 0\nret\n}"), "a `nogc` function has none");
}

#[test]
fn the_builder_refuses_what_the_text_cannot_say() {
    let mut module = Module::new();
    let signature = Signature::new(CallConv::Guest, &[Type::Ref], &[]);
    let id = module.declare_function("springtail_heap_refill", Linkage::Local, signature).unwrap();
    let error = module.use_bundled_policy().unwrap_err().to_string();
    assert_eq!(error, "in @springtail_heap_refill: the bundled policy declares this too, and in another way");
    assert_eq!(module.symbols().len(), 1);

    let mut b = module.build_function(id).unwrap();
    b.load_ref(None, Address::new(b.param(0)).narrow(Narrow::U8));
    b.ret(&[]);
    assert!(b.finish().unwrap_err().message().contains("is never narrow"));

    let mut module = text::parse(&GUEST.replace("nopoll", "export nopoll"), "own.sir").unwrap();
    assert_eq!(module.use_bundled_policy().unwrap_err().message(), "the module has a policy already");
    assert!(
        module.set_weak(module.lookup("make").unwrap()).unwrap_err().message().contains("cannot be weak")
    );
}
