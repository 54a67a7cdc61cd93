#include "textflag.h"

// Both loops widen bytes to 32 bits and multiply with VPMADDWD. A widened byte's upper half is
// zero, so that gives the byte times the weight's lower, signed half.

// func acrossAVX2(row, source *byte, first, weights *int32, count, taps, precision int, half int32)
TEXT ·acrossAVX2(SB), NOSPLIT, $0-60
	MOVQ         row+0(FP), DI
	MOVQ         source+8(FP), SI
	MOVQ         first+16(FP), R8
	MOVQ         weights+24(FP), R9
	MOVQ         count+32(FP), CX
	MOVQ         taps+40(FP), R10
	VMOVQ        precision+48(FP), X6
	MOVL         half+56(FP), AX
	VMOVD        AX, X7
	VPBROADCASTD X7, X7

pixel:
	MOVLQSX (R8), AX
	LEAQ    (AX)(AX*2), AX
	ADDQ    SI, AX
	MOVQ    R10, DX
	VMOVDQA X7, X0

tap:
	VPMOVZXBD    (AX), X1
	VPBROADCASTD (R9), X2
	VPMADDWD     X2, X1, X1
	VPADDD       X1, X0, X0
	ADDQ         $3, AX
	ADDQ         $4, R9
	DECQ         DX
	JNZ          tap

	VPSRAD    X6, X0, X0
	VPACKSSDW X0, X0, X0
	VPACKUSWB X0, X0, X0
	VMOVD     X0, (DI)
	ADDQ      $3, DI
	ADDQ      $4, R8
	DECQ      CX
	JNZ       pixel
	RET

// func downAVX2(row, rows *byte, weights *int32, count, stride, taps, precision int, half int32)
TEXT ·downAVX2(SB), NOSPLIT, $0-60
	MOVQ         row+0(FP), DI
	MOVQ         rows+8(FP), SI
	MOVQ         weights+16(FP), R9
	MOVQ         count+24(FP), CX
	MOVQ         stride+32(FP), R8
	MOVQ         taps+40(FP), R10
	VMOVQ        precision+48(FP), X10
	MOVL         half+56(FP), AX
	VMOVD        AX, X11
	VPBROADCASTD X11, Y11

	// Packing works within 128-bit lanes; this order of 4-byte groups undoes that.
	MOVQ      $0x0703060205010400, AX
	VMOVQ     AX, X12
	VPMOVZXBD X12, Y12

block:
	VMOVDQA Y11, Y0
	VMOVDQA Y11, Y1
	VMOVDQA Y11, Y2
	VMOVDQA Y11, Y3
	MOVQ    SI, AX
	XORQ    DX, DX

tap:
	VPBROADCASTD (R9)(DX*4), Y8
	VPMOVZXBD    (AX), Y4
	VPMOVZXBD    8(AX), Y5
	VPMOVZXBD    16(AX), Y6
	VPMOVZXBD    24(AX), Y7
	VPMADDWD     Y8, Y4, Y4
	VPMADDWD     Y8, Y5, Y5
	VPMADDWD     Y8, Y6, Y6
	VPMADDWD     Y8, Y7, Y7
	VPADDD       Y4, Y0, Y0
	VPADDD       Y5, Y1, Y1
	VPADDD       Y6, Y2, Y2
	VPADDD       Y7, Y3, Y3
	ADDQ         R8, AX
	INCQ         DX
	CMPQ         DX, R10
	JLT          tap

	VPSRAD    X10, Y0, Y0
	VPSRAD    X10, Y1, Y1
	VPSRAD    X10, Y2, Y2
	VPSRAD    X10, Y3, Y3
	VPACKSSDW Y1, Y0, Y0
	VPACKSSDW Y3, Y2, Y2
	VPACKUSWB Y2, Y0, Y0
	VPERMD    Y0, Y12, Y0
	VMOVDQU   Y0, (DI)
	ADDQ      $32, SI
	ADDQ      $32, DI
	SUBQ      $32, CX
	JNZ       block
	VZEROUPPER
	RET
