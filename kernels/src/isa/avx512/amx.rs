//! AMX, the matrix unit of Xeons since Sapphire Rapids. Stable Rust has no intrinsics for it, and never uses its registers.
//!
//! `tmm0` to `tmm3` hold the sums, `tmm4` and `tmm5` hold A, and `tmm6` and `tmm7` hold B.

use std::arch::asm;
use std::arch::x86_64::*;
use std::sync::OnceLock;

use crate::cpu::hints::{prefetch_far, prefetch_stream};
use crate::micro::gemm::Segment;
use crate::micro::integer::QUAD;
use crate::micro::integer::matrix::{
    GATHERED_BYTES, MATRIX_TILE, MatrixProduct, MatrixRows, MatrixUnit, STEP_BYTES,
};

pub(super) const UNIT: MatrixUnit =
    MatrixUnit { is_permitted, configure, release, gather, multiply, store };

/// Linux lets a process use the tiles once it has asked. From then on every signal stack must have room for them, so only a
/// program that has work for them asks.
fn is_permitted() -> bool {
    const ARCH_PRCTL: isize = 158;
    const REQUEST_PERMISSION: usize = 0x1023;
    const TILE_DATA: usize = 18;
    static ANSWER: OnceLock<bool> = OnceLock::new();
    cfg!(target_os = "linux")
        && *ANSWER.get_or_init(|| {
            let mut status = ARCH_PRCTL;
            // SAFETY: this call touches no memory, and `syscall` overwrites only these registers.
            unsafe {
                asm!(
                    "syscall",
                    inout("rax") status, in("rdi") REQUEST_PERMISSION, in("rsi") TILE_DATA, out("rcx") _, out("r11") _,
                    options(nostack),
                );
            }
            status == 0
        })
}

/// Palette 1, in which each of the eight tiles has 16 rows of 64 bytes.
static CONFIGURATION: [u8; 64] = {
    let mut bytes = [0; 64];
    bytes[0] = 1;
    let mut tile = 0;
    while tile < 8 {
        bytes[16 + 2 * tile] = STEP_BYTES as u8;
        bytes[48 + tile] = MATRIX_TILE as u8;
        tile += 1;
    }
    bytes
};

/// One instruction, with an address and the distance between rows if it has those. The compiler keeps nothing in
/// the tile registers, which is why they hold their values from one instruction to the next.
macro_rules! tile {
    ($text:literal $(, $address:expr $(, $pitch:expr)?)?) => {
        asm!(
            $text, $(in(reg) $address, $(in(reg) $pitch,)?)?
            out("tmm0") _, out("tmm1") _, out("tmm2") _, out("tmm3") _,
            out("tmm4") _, out("tmm5") _, out("tmm6") _, out("tmm7") _,
            options(nostack, preserves_flags)
        )
    };
}

unsafe fn configure() {
    // SAFETY: the caller has permission, and the configuration is valid.
    unsafe { tile!("ldtilecfg [{}]", &CONFIGURATION) }
}

unsafe fn release() {
    // SAFETY: the caller has permission.
    unsafe { tile!("tilerelease") }
}

#[target_feature(enable = "avx512f,avx512bw")]
unsafe fn gather(from: *const u8, windows: &[usize], steps: &[Segment], to: *mut u8) {
    for (index, step) in steps.iter().enumerate() {
        let mask = u64::MAX >> (STEP_BYTES - step.len);
        let mut copy = |row: usize| {
            // SAFETY: the mask covers the step, and the caller grants that and the gathered row.
            unsafe {
                let bytes =
                    _mm512_maskz_loadu_epi8(mask, from.add(step.a).add(windows[row]).cast());
                _mm512_storeu_si512(
                    to.add(index * GATHERED_BYTES + row * STEP_BYTES).cast(),
                    bytes,
                );
            }
        };
        if windows.len() == MATRIX_TILE {
            (0..MATRIX_TILE).for_each(&mut copy)
        } else {
            (0..windows.len()).for_each(&mut copy)
        }
    }
}

unsafe fn multiply(product: &MatrixProduct<'_>) {
    // SAFETY: the same contract.
    unsafe {
        match (product.a.len() > 1, product.columns > MATRIX_TILE) {
            (true, true) => multiply_tiles::<true, true>(product),
            (true, false) => multiply_tiles::<true, false>(product),
            (false, true) => multiply_tiles::<false, true>(product),
            (false, false) => multiply_tiles::<false, false>(product),
        }
    }
}

#[inline(always)]
unsafe fn multiply_tiles<const IS_TALL: bool, const IS_WIDE: bool>(product: &MatrixProduct<'_>) {
    let MatrixProduct {
        a,
        steps,
        b,
        columns,
        is_b_large,
        streams_b,
        start,
        mut ahead,
        ahead_lines,
    } = *product;
    let (upper, lower) = (a[0], a[usize::from(IS_TALL)]);
    let b_pitch = columns * QUAD;
    // SAFETY: the caller grants all that the product describes.
    unsafe {
        if let Some(left) = start {
            tile!("tileloadd tmm0, [{} + {}]", left, 0usize);
            tile!("tileloadd tmm2, [{} + {}]", left, 0usize);
            if IS_WIDE {
                tile!("tileloadd tmm1, [{} + {}]", left.add(MATRIX_TILE), 0usize);
                tile!("tileloadd tmm3, [{} + {}]", left.add(MATRIX_TILE), 0usize);
            }
        } else {
            tile!("tilezero tmm0; tilezero tmm1; tilezero tmm2; tilezero tmm3");
        }
        for (index, step) in steps.iter().enumerate() {
            let address = |rows: MatrixRows| {
                rows.first.add(rows.pitch.map_or(index * GATHERED_BYTES, |_| step.a))
            };
            let b = b.add(step.b * columns);
            tile!("tileloadd tmm4, [{} + {}]", address(upper), upper.pitch.unwrap_or(STEP_BYTES));
            match is_b_large {
                true => tile!("tileloaddt1 tmm6, [{} + {}]", b, b_pitch),
                false => tile!("tileloadd tmm6, [{} + {}]", b, b_pitch),
            }
            tile!("tdpbusd tmm0, tmm4, tmm6");
            if IS_WIDE {
                let b = b.add(MATRIX_TILE * QUAD);
                match is_b_large {
                    true => tile!("tileloaddt1 tmm7, [{} + {}]", b, b_pitch),
                    false => tile!("tileloadd tmm7, [{} + {}]", b, b_pitch),
                }
                tile!("tdpbusd tmm1, tmm4, tmm7");
            }
            if IS_TALL {
                tile!(
                    "tileloadd tmm5, [{} + {}]",
                    address(lower),
                    lower.pitch.unwrap_or(STEP_BYTES)
                );
                tile!("tdpbusd tmm2, tmm5, tmm6");
            }
            if IS_TALL && IS_WIDE {
                tile!("tdpbusd tmm3, tmm5, tmm7");
            }
            if streams_b {
                (0..columns * STEP_BYTES)
                    .step_by(256)
                    .for_each(|at| prefetch_stream(b.wrapping_add(at), 256));
            }
            for _ in 0..ahead_lines {
                prefetch_far(ahead);
                ahead = ahead.wrapping_add(STEP_BYTES);
            }
        }
    }
}

unsafe fn store([down, across]: [usize; 2], sums: *mut i32, pitch: usize) {
    let bytes = pitch * size_of::<i32>();
    // SAFETY: the caller grants these tiles.
    unsafe {
        tile!("tilestored [{} + {}], tmm0", sums, bytes);
        if across > 1 {
            tile!("tilestored [{} + {}], tmm1", sums.add(MATRIX_TILE), bytes);
        }
        if down > 1 {
            tile!("tilestored [{} + {}], tmm2", sums.add(MATRIX_TILE * pitch), bytes);
        }
        if down > 1 && across > 1 {
            tile!("tilestored [{} + {}], tmm3", sums.add(MATRIX_TILE * (pitch + 1)), bytes);
        }
    }
}
