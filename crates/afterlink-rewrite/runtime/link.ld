/* Gathers the runtime in one section, with its parameters first. build.rs refuses any `.data`. */
ENTRY(enter)
SECTIONS
{
    . = 0x1000;
    .text : { KEEP(*(.text.hooks)) *(.text .text.*) *(.rodata .rodata.*) }
    .rela.dyn : { *(.rela.*) }
    .data : { *(.data .data.* .bss .bss.* .tdata .tdata.* .tbss .tbss.*) }
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table .gcc_except_table.*) }
}
