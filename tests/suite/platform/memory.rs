//! The JIT's memory: its protections, its distances, its limits and its release.

use springtail::Jit;
use springtail_ir::{Address, CallConv, Data, FuncId, Function, Linkage, Module, Signature, Type};

use super::jit::{apply, define_successor};
#[cfg(windows)]
use super::windows::mappings;
use super::{address, call, finalized, in_own_process, parse};
use crate::level::default_options;

pub const EVERY_KIND: &str = r#"
    data @constant = "text"
    data @pointer = @constant
    writable data @variable = i32 1
    fn c @code() -> i32 {
        %old: i32 = load [@variable]
        store [@variable], 2:i32
        ret %old
    }"#;

/// The addresses, protection and name of each mapping of this process.
#[cfg(unix)]
fn mappings() -> Vec<(std::ops::Range<usize>, String, String)> {
    let parse_line = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let (start, end) = fields[0].split_once('-').unwrap();
        let [start, end] = [start, end].map(|text| u64::from_str_radix(text, 16).unwrap() as usize);
        (start..end, fields[1][..3].into(), fields[5..].concat())
    };
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().map(parse_line).collect()
}

pub fn protection(address: *const u8) -> Option<String> {
    mappings().into_iter().find(|mapping| mapping.0.contains(&(address as usize))).map(|mapping| mapping.1)
}

fn define_data(jit: &mut Jit, name: &str, data: Data) {
    let id = jit.module_mut().declare_data(name, Linkage::Local).unwrap();
    jit.module_mut().define_data(id, data).unwrap();
}

/// Runs `body` in a forked child, and gives the child's exit status. No other test may be running.
#[cfg(unix)]
pub fn in_fork(body: impl FnOnce()) -> i32 {
    let mut status = 0;
    // SAFETY: the only other thread waits for this test, and holds no lock.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err().into());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    assert!(libc::WIFEXITED(status), "the child ended with the wait status {status}");
    libc::WEXITSTATUS(status)
}

#[test]
fn each_kind_of_memory_has_its_protection_and_none_is_writable_and_executable() {
    in_own_process(|| {
        let mut jit = finalized(parse(EVERY_KIND), &[]);
        assert_eq!([call(&mut jit, "code", &[]), call(&mut jit, "code", &[])], [[1.into()], [2.into()]]);
        let protections =
            ["code", "constant", "pointer", "variable"].map(|name| protection(address(&jit, name)));
        assert_eq!(protections.map(Option::unwrap), ["r-x", "r--", "r--", "rw-"]);
        assert_eq!(mappings().into_iter().find(|mapping| mapping.1.ends_with("wx")), None);
    });
}

#[test]
#[cfg(unix)] // Windows has its own, in windows.rs.
fn dropping_a_jit_releases_everything() {
    unsafe extern "C" {
        fn _Unwind_FindEnclosingFunction(return_address: *const u8) -> *const u8;
    }
    in_own_process(|| {
        let files = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let views = || mappings().iter().filter(|mapping| mapping.2.contains("memfd:springtail")).count();
        let files_before = files();
        let mut jit = finalized(parse(EVERY_KIND), &[]);
        for i in 0..100 {
            define_successor(&mut jit, &i.to_string(), None);
            jit.finalize().unwrap();
        }
        let addresses = ["code", "99", "constant", "variable"].map(|name| address(&jit, name));
        // SAFETY: both only look the address up.
        let is_known = |code: *const u8| unsafe {
            let table = springtail::stack::springtail_find_table(code as usize);
            [!table.is_null(), _Unwind_FindEnclosingFunction(code.wrapping_add(1)) == code]
        };
        assert!(views() > 0);
        assert_eq!([is_known(addresses[0]), is_known(addresses[1])], [[true; 2]; 2]);

        drop(jit);
        assert_eq!(addresses.map(protection), [None, None, None, None]);
        assert_eq!([is_known(addresses[0]), is_known(addresses[1])], [[false; 2]; 2]);
        assert_eq!((views(), files()), (0, files_before));
    });
}

#[test]
fn a_full_jit_says_so_and_goes_on() {
    let mut options = default_options();
    options.jit_capacity = Some(1 << 20);
    let mut jit = Jit::new(Module::new(), options).unwrap();
    let old = define_successor(&mut jit, "old", None);
    jit.finalize().unwrap();

    define_data(&mut jit, "large", Data::zeroed(1 << 20));
    for _ in 0..20 {
        let error = jit.finalize().unwrap_err();
        assert_eq!(error.to_string(), "the code and data do not fit in the JIT's capacity of 1048576 bytes");
    }
    jit.discard_pending();
    define_data(&mut jit, "large", Data::zeroed(7 << 17));
    define_successor(&mut jit, "new", Some(old));
    jit.finalize().unwrap();
    assert_eq!(apply(&jit, "new", 1), 3);
}

#[test]
#[cfg(unix)] // Windows has no such limits.
fn refused_memory_is_an_error_that_can_be_retried() {
    in_own_process(|| {
        for resource in [libc::RLIMIT_NOFILE, libc::RLIMIT_FSIZE] {
            let mut jit = super::jit::empty_jit();
            define_successor(&mut jit, "f", None);
            let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            // SAFETY: the limits are this process's own, and are put back.
            let result = unsafe {
                libc::getrlimit(resource, &mut limit);
                libc::setrlimit(resource, &libc::rlimit { rlim_cur: 0, ..limit });
                let result = jit.finalize();
                libc::setrlimit(resource, &limit);
                result
            };
            let Err(springtail::Error::Memory(message)) = result else { panic!("{result:?}") };
            assert!(
                message.starts_with("the system refused to create a memory file for code: "),
                "{message}"
            );
            jit.finalize().unwrap();
            assert_eq!(apply(&jit, "f", 1), 2);
        }
    });
}

#[test]
#[cfg(unix)]
fn a_forked_child_does_not_write_into_its_parent() {
    use springtail::ir::DataItem;
    in_own_process(|| {
        let mut jit = super::jit::empty_jit();
        let old = define_successor(&mut jit, "old", None);
        jit.finalize().unwrap();
        let status = in_fork(|| {
            define_data(&mut jit, "constant", Data::read_only([DataItem::Bytes(vec![0xff; 64])]));
            define_successor(&mut jit, "new", Some(old));
            jit.finalize().unwrap();
            assert_eq!(apply(&jit, "new", 1), 3);
        });
        assert_eq!(status, 0);
        define_data(&mut jit, "constant", Data::read_only([DataItem::Zero(64.into())]));
        jit.finalize().unwrap();
        // SAFETY: the datum has this size.
        assert_eq!(unsafe { *address(&jit, "constant").cast::<[u8; 64]>() }, [0; 64]);
    });
}

#[test]
#[cfg(target_pointer_width = "64")]
fn imports_may_lie_more_than_4_gib_above_and_below() {
    let mut options = default_options();
    options.jit_capacity = Some(1 << 30);
    let mut module = parse(
        "import data @low_datum
        import data @high_datum
        import fn tail @low_twice(i32) -> i32
        import fn tail @high_twice(i32) -> i32
        writable data @datum = i32 7
        fn tail @twice(%x: i32) -> i32 {
            %y = add %x, %x
            ret %y
        }
        fn tail @f() -> i32 {
            %low: i32 = load [@low_datum]
            %high: i32 = load [@high_datum]
            %product = mul %low, %high
            %doubled = call @low_twice(%product)
            tailcall @high_twice(%doubled)
        }",
    );
    let (f, body) = take_last_function(&mut module);
    // Ranges of 1 GiB cannot overlap, so the middle one of eleven is far from both ends.
    let new_jit = |_| {
        let mut jit = Jit::new(module.clone(), options).unwrap();
        jit.finalize().unwrap();
        jit
    };
    let mut jits: Vec<Jit> = (0..11).map(new_jit).collect();
    jits.sort_by_key(|jit| address(jit, "twice"));
    let mut middle = jits.remove(5);
    let here = address(&middle, "twice") as usize;
    for (side, jit) in [("low", &jits[0]), ("high", &jits[9])] {
        for name in ["datum", "twice"] {
            assert!(here.abs_diff(address(jit, name) as usize) > 4 << 30);
            middle.define_symbol(&format!("{side}_{name}"), address(jit, name));
        }
    }
    middle.module_mut().define_function(f, body).unwrap();
    middle.finalize().unwrap();
    assert_eq!(call(&mut middle, "f", &[]), [(7 * 7 * 4).into()]);
}

/// On arm64 a branch reaches 128 MiB, so these go through veneers. The datum lies at a negative distance.
#[test]
fn code_reaches_code_and_data_200_mib_below() {
    let mut module = parse(
        "writable data @datum = i32 7
        fn tail @twice(%x: i32) -> i32 {
            %y = add %x, %x
            ret %y
        }
        fn tail @f() -> i32 {
            %x: i32 = load [@datum]
            %doubled = call @twice(%x)
            tailcall @twice(%doubled)
        }",
    );
    let (f, body) = take_last_function(&mut module);
    let mut options = default_options();
    options.jit_capacity = Some(256 << 20);
    let mut jit = Jit::new(module, options).unwrap();
    define_data(&mut jit, "gap", Data::zeroed(200 << 20));
    jit.finalize().unwrap();

    // So much code does not fit in what is left below the gap.
    let signature = Signature::new(CallConv::C, &[Type::Word], &[]);
    let filler = jit.module_mut().declare_function("filler", Linkage::Local, signature).unwrap();
    let mut b = jit.module_mut().build_function(filler).unwrap();
    for i in 0..11_000 {
        b.store(Address::new(b.param(0)).offset((1 << 20) + 4097 * i), b.param(0));
    }
    b.ret(&[]);
    b.finish().unwrap();
    jit.module_mut().define_function(f, body).unwrap();
    jit.finalize().unwrap();
    assert!(address(&jit, "f") as usize - address(&jit, "twice") as usize > 200 << 20);
    assert_eq!(call(&mut jit, "f", &[]), [28.into()]);
}

/// Takes the last definition out of a module, to be given back in a later batch.
fn take_last_function(module: &mut Module) -> (FuncId, Function) {
    let (id, body) = module.functions().last().map(|(id, body)| (id, body.clone())).unwrap();
    module.truncate_definitions(module.defined().len() - 1);
    assert!(!module.is_defined(id));
    (id, body)
}
