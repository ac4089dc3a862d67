//! What Rust kernels seldom reach. `cargo xtask test new-crate` has the races of compiled ones.

use cuprobe_interpreter::{Array, Holds, Launch, Module, Statics, Stop};

const ADDRESS: u64 = 1 << 40;

/// Runs a body in which `%a` is an array of eight words, `%t` the thread and `%b` the block.
fn run(before: &str, body: &str, shape: [u32; 2]) -> Result<Vec<u32>, Stop> {
    outcome(before, body, shape).map(|it| it.1)
}

fn outcome(
    before: &str,
    body: &str,
    [blocks, threads]: [u32; 2],
) -> Result<(Holds, Vec<u32>), Stop> {
    let text = format!(
        "{before}\n.entry k(.param .u64 a) {{\n.reg .b64 %a, %t, %b, %r<9>;\n.reg .pred %p<3>;\n\
         ld.param.b64 %a, [a]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x;\n{body}\nEND: ret;\n}}"
    );
    let (name, bytes) = ("`a`".into(), vec![0; 32]);
    let mut arrays =
        vec![Array { name, address: ADDRESS, bytes, element_bytes: 4, is_writable: true }];
    let (grid, block, arguments) =
        ([blocks, 1, 1], [threads, 1, 1], vec![ADDRESS.to_le_bytes().into()]);
    let launch = Launch { kernel: "k", grid, block, shared_bytes: 0, arguments };
    let holds = Module::parse(&text).run(&launch, &mut arrays, &mut Statics::default())?;
    Ok((holds, arrays[0].bytes.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it)).collect()))
}

#[test]
fn instructions_compute_what_the_ptx_manual_says() {
    for (body, expected) in [
        ("mul.hi.s32 %r0, -2, 0x40000000;", u32::MAX),
        ("mul.wide.u32 %r1, -1, 4; shr.u64 %r0, %r1, 32;", 3),
        ("shr.s32 %r0, -8, 99;", u32::MAX),
        ("bfe.s32 %r0, 0xf0, 4, 4;", u32::MAX),
        ("bfi.b32 %r0, 0xab, -1, 8, 4;", 0xffff_fbff),
        ("prmt.b32 %r0, 0x33221180, 0x77665544, 0x8741;", 0xff77_4411),
        ("shf.l.wrap.b32 %r0, 0x80000000, 1, 33;", 3),
        ("add.cc.s64 %r1, -1, 1; addc.cc.s64 %r0, 4, 0;", 5),
        ("sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 4, 0;", 3),
        ("clz.b32 %r0, 1;", 31),
        ("isspacep.shared %p0, %a; selp.b32 %r0, 5, 6, %p0;", 6),
        ("isspacep.shared %p0, 0x2000000; selp.b32 %r0, 5, 6, %p0;", 5),
        ("cvt.rzi.u32.f32 %r0, 0fBF800000;", 0),
        ("cvt.rni.s32.f32 %r0, 0f40200000;", 2),
        ("cvt.s32.s8 %r0, 0x180;", 0xffff_ff80),
        ("cvt.rn.bf16x2.f32 %r0, 0f3F800000, 0f40000000;", 0x3f80_4000),
        ("copysign.f32 %r0, 0fBF800000, 0f40000000;", 0xc000_0000),
        ("setp.ltu.f32 %p0, 0f7FC00000, 0f00000000; selp.b32 %r0, 5, 6, %p0;", 5),
        ("setp.ne.f32 %p0, 0f7FC00000, 0f00000000; selp.b32 %r0, 5, 6, %p0;", 6),
        ("mov.b32 {%r1, %r2}, 0x12345678; mov.b32 %r0, {%r2, %r1};", 0x5678_1234),
        ("ld.global.s8 %r0, [table+1];", u32::MAX),
        (
            "{ .param .b32 x; .param .b32 y; st.param.b32 [x], 4; call.uni (y), next, (x); ld.param.b32 %r0, [y]; }",
            5,
        ),
        ("T: .branchtargets END, B; brx.idx 1, T; B: mov.b32 %r0, 9;", 9),
    ] {
        let before = ".global .b8 table[2] = {1, 255};\n.func (.param .b32 out) next(.param .b32 in) {\n\
                      .reg .b32 %v; ld.param.b32 %v, [in]; add.s32 %v, %v, 1; st.param.b32 [out], %v; ret; }";
        let words = run(before, &format!("{body} st.b32 [%a], %r0;"), [1, 1]);
        assert_eq!(words.map(|it| it[0]), Ok(expected), "{body}");
    }
}

/// Block 0 writes a word and sets a flag. Block 1 waits for the flag and reads the word.
fn handed_over(release: &str, acquire: &str) -> Result<Vec<u32>, Stop> {
    let body = format!(
        "setp.eq.u32 %p0, %b, 1; @%p0 bra WAIT;\n// at a.rs:1\nst.b32 [%a], 7; {release} [%a+4], 1; ret;\n\
         WAIT: ld.relaxed.gpu.b32 %r0, [%a+4]; setp.eq.u32 %p0, %r0, 0; @%p0 bra WAIT;\n\
         {acquire}\n// at a.rs:2\nld.b32 %r0, [%a]; st.b32 [%a+8], %r0;"
    );
    run("", &body, [2, 1])
}

#[test]
fn a_flag_orders_accesses_only_with_a_release_and_an_acquire() {
    let (fenced, relaxed) = ("membar.gl; st.relaxed.gpu.b32", "st.relaxed.gpu.b32");
    for (release, acquire) in [
        (fenced, "membar.gl;"),
        ("st.release.gpu.b32", "ld.acquire.gpu.b32 %r0, [%a+4];"),
        ("fence.acq_rel.gpu; red.add.u32", "fence.sc.sys;"),
    ] {
        assert_eq!(handed_over(release, acquire).unwrap()[..3], [7, 1, 7]);
    }
    let race = "a race on global memory, at element 0 of `a`: thread [0, 0, 0] of block [0, 0, 0] \
                writes at a.rs:1, and thread [0, 0, 0] of block [1, 0, 0] reads at a.rs:2.";
    for (release, acquire) in [(fenced, ""), (relaxed, "membar.gl;")] {
        let ended = handed_over(release, acquire);
        assert!(matches!(&ended, Err(Stop::Race(why)) if why.starts_with(race)), "{ended:?}");
    }
    for release in ["membar.gl; st.volatile.b32", "membar.gl; st.relaxed.cta.b32"] {
        let ended = handed_over(release, "membar.gl;");
        assert!(matches!(&ended, Err(Stop::Race(why)) if why.contains("element 1")), "{ended:?}");
    }
}

#[test]
fn neighbouring_bytes_and_equal_values_are_no_race() {
    assert_eq!(run("", "add.s64 %r0, %a, %t; st.b8 [%r0], %t;", [1, 4]).unwrap()[0], 0x0302_0100);
    assert_eq!(run("", "st.b32 [%a], 1;", [3, 4]).unwrap()[0], 1);
    assert!(matches!(run("", "st.b32 [%a], %t;", [1, 2]), Err(Stop::Race(_))));
}

#[test]
fn a_value_that_is_loaded_and_thrown_away_is_no_race() {
    let body = |reader| {
        format!(
            "ld.b32 %r0, [%a]; setp.eq.u32 %p0, %t, {reader}; selp.b32 %r1, %r0, 0, %p0;\n\
         setp.eq.u32 %p1, %t, 0; add.s32 %r1, %r1, 5; @%p1 st.b32 [%a], %r1;"
        )
    };
    assert_eq!(run("", &body(0), [1, 2]).unwrap()[0], 5);
    assert!(matches!(run("", &body(1), [1, 2]), Err(Stop::Race(_))));
}

#[test]
fn a_run_speaks_for_other_values_only_if_they_cannot_steer_it() {
    for (body, holds) in [
        ("setp.eq.u32 %p0, %t, 0; @%p0 st.b32 [%a+4], %r0;", Holds::ForAnyValues),
        ("setp.eq.u32 %p0, %r0, 1; @%p0 st.b32 [%a+4], %t;", Holds::ForTheseValues),
        (
            "shfl.sync.idx.b32 %r1, %r0, 0, 31, -1; add.s64 %r2, %a, %r1; ld.b32 %r3, [%r2];",
            Holds::ForTheseValues,
        ),
        ("mul.lo.s32 %r1, %r0, %t; st.b32 [%a+4], %r1;", Holds::ForTheseValues),
    ] {
        assert_eq!(
            outcome("", &format!("ld.b32 %r0, [%a]; {body}"), [1, 2]).unwrap().0,
            holds,
            "{body}"
        );
    }
}

#[test]
fn a_long_chain_of_locks_orders_every_thread() {
    let lock = "L: atom.cas.b32 %r0, [%a], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra L; membar.gl;\n\
                ld.b32 %r0, [%a+4]; add.s32 %r0, %r0, 1; st.b32 [%a+4], %r0;\n\
                membar.gl; atom.exch.b32 %r0, [%a], 0;";
    assert_eq!(run("", lock, [40, 8]).unwrap()[1], 320);
}

#[test]
fn what_cannot_be_followed_or_cannot_end_says_so() {
    for (body, words) in [
        ("add.rz.f32 %r0, %r1, %r2;", "Unfollowed(\"the CPU cannot follow `add.rz.f32` at line 6"),
        ("membar.cta;", "Unfollowed"),
        ("add.s32 %r0, %smid, 1;", "Unfollowed"),
        ("add.s32 %r0, %tid.x, 1;", "Unfollowed"),
        ("ld.b32 %r0, [%a+32];", "reads outside the 8 elements of `a`, at element 8, at line 6"),
        ("ld.b32 %r0, [%a+2];", "misaligned"),
        ("ld.shared.b32 %r0, [%a];", "with an instruction for another memory"),
        ("st.b32 [8], 0;", "Stray(8"),
        ("barrier.sync %t;", "Stuck(\"deadlock"),
        ("trap;", "panics at line 6"),
    ] {
        let ended = format!("{:?}", run("", body, [1, 2]));
        assert!(ended.contains(words), "{body}: {ended}");
    }
}
