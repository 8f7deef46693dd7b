//! The program's memory allocator.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;

use mimalloc::MiMalloc;

/// From this size on, a block is a mapping of its own.
const LARGE: usize = 1 << 20;
/// No system has smaller pages, so every mapping has this alignment.
const MAPPING_ALIGNMENT: usize = 1 << 12;

/// Rewriting makes millions of small allocations on all threads, which mimalloc serves. Its few large ones go to the
/// kernel: their pages cost nothing until they are touched, grow without a copy, and are given back at once.
pub struct Allocator;

unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

/// Hands the memory that all threads have freed back to the kernel. mimalloc would keep it for small blocks, while the
/// next stage maps its large ones beside it.
pub fn release_freed() {
    rayon::broadcast(|_| mi_collect(true));
    mi_collect(true);
}

fn is_mapped(size: usize, layout: Layout) -> bool {
    size >= LARGE && layout.align() <= MAPPING_ALIGNMENT
}

fn block(mapping: *mut libc::c_void) -> *mut u8 {
    if mapping == libc::MAP_FAILED { ptr::null_mut() } else { mapping.cast() }
}

fn map(size: usize) -> *mut u8 {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new private mapping, at an address that the kernel chooses, disturbs nothing.
    block(unsafe { libc::mmap(ptr::null_mut(), size, access, kind, -1, 0) })
}

// SAFETY: a block's size and alignment decide who serves it, and callers give the same when they hand it back.
// A mapping is zeroed, and aligned as `is_mapped` requires.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        if is_mapped(layout.size(), layout) { map(layout.size()) } else { unsafe { MiMalloc.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if is_mapped(layout.size(), layout) {
            map(layout.size())
        } else {
            // SAFETY: as above.
            unsafe { MiMalloc.alloc_zeroed(layout) }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from the same source, with this layout.
        unsafe {
            if is_mapped(layout.size(), layout) {
                libc::munmap(block.cast(), layout.size());
            } else {
                MiMalloc.dealloc(block, layout);
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as for `dealloc`. The caller promises that `size` makes a valid layout, and a new block overlaps
        // no other.
        unsafe {
            match (is_mapped(layout.size(), layout), is_mapped(size, layout)) {
                (false, false) => MiMalloc.realloc(old, layout, size),
                (true, true) => block(libc::mremap(old.cast(), layout.size(), size, libc::MREMAP_MAYMOVE)),
                _ => {
                    let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !new.is_null() {
                        ptr::copy_nonoverlapping(old, new, size.min(layout.size()));
                        self.dealloc(old, layout);
                    }
                    new
                }
            }
        }
    }
}
