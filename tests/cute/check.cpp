// Holds tcgen05's descriptors and layouts against CuTe's, since our kernels and our simulator could share a mistake.
#include <cute/tensor.hpp>

#include <cute/atom/copy_traits_sm100.hpp>
#include <cute/atom/mma_traits_sm100.hpp>
#include <cutlass/detail/sm100_blockscaled_layout.hpp>

#include "arch/tensor_atom.h"

#include <cstdio>
#include <tilewave.h>

extern "C" {
#include "ours.h"
}

using namespace cute;
using UMMA::Major;

static long checks, failures;

#define SAME(ours, theirs) same(ours, theirs, #ours, __PRETTY_FUNCTION__)

static void same(uint64_t ours, uint64_t theirs, const char *what, const char *where) {
    checks++;
    if (ours != theirs && failures++ < 20)
        fprintf(stderr, "%s is %#lx, and CuTe has %#lx, in %.300s\n", what, ours, theirs, where);
}

template <class A, class B, class D, int M, int N, Major OfA = Major::K, Major OfB = Major::K>
static void check_instruction(int a, int b) {
    SAME(our_instruction(a, b, M, N, OfA == Major::MN, OfB == Major::MN),
         uint32_t(UMMA::make_instr_desc<A, B, D, M, N, OfA, OfB>()));
}

template <class A, class B, class Scale, int M, int N> static void check_scaled(int kind, int a, int b, int byte) {
    auto theirs = UMMA::make_instr_desc_block_scaled<A, B, float, Scale, M, N, Major::K, Major::K>();
    theirs.a_sf_id_ = theirs.b_sf_id_ = byte;
    SAME(uint32_t(TW_SCALED_INSTRUCTION(kind, a, b, M, N, byte)), uint32_t(theirs));
}

// A tile of 256 rows by 128 bytes, cut in atoms of 128 rows. On the host, CuTe leaves a descriptor's address at zero.
template <class T, Major Along, class Atom> static void check_tile(int swizzle) {
    constexpr int depth = 128 / sizeof(T), k = 32 / sizeof(T);
    alignas(1024) static T memory[256 * depth];
    const our_tile ours = {256, depth, sizeof(T), swizzle, Along == Major::MN};
    const auto order = conditional_return<Along == Major::MN>(Step<_2, _1>{}, Step<_1, _2>{});
    const auto layout = tile_to_shape(Atom{}, Shape<_256, Int<depth>>{}, order);
    const auto tile = make_tensor(make_smem_ptr(memory), layout);
    for (int i = 0; i < 256 * depth; i++)
        SAME(our_offset(ours, i % 256, i / 256), (&tile(i % 256, i / 256) - memory) * sizeof(T));
    const uint64_t first = UMMA::make_umma_desc<Along>(local_tile(tile, Shape<_128, Int<k>>{}, make_coord(0, 0)));
    for (int row = 0; row < 256; row += 128)
        for (int at = 0; at < depth; at += k)
            SAME(our_descriptor(ours, row, at), first + tile.layout()(row, at) * sizeof(T) / 16);
}

// Where register `i` of a lane goes, as lane << 21 | bit, from the address that the wave names.
template <class Traits, class Registers> static int bit_of(int lane, int i) {
    return typename Traits::ValID{}(Registers{}(lane, 32 * i));
}

// Each thread's sums, and its words of A, as the accesses of 16 words and of 4 move them, for a team at any wave.
template <class Op, class T, int M, int N> static void check_tensor_memory(int dtype) {
    using Read16 = Copy_Traits<SM100_TMEM_LOAD_16dp256b4x>;
    using Read4 = Copy_Traits<SM100_TMEM_LOAD_16dp256b1x>;
    using Write16 = Copy_Traits<SM100_TMEM_STORE_16dp256b4x>;
    using Operand16 = Copy_Traits<SM100_TMEM_STORE_16dp128b8x>;
    using Operand4 = Copy_Traits<SM100_TMEM_STORE_16dp128b2x>;
    constexpr int rows = M > 128 ? 128 : M, k = 32 / sizeof(T), per_word = 4 / sizeof(T);
    const auto mma = make_tiled_mma(Op{});
    const auto d = mma.make_fragment_C(partition_shape_C(mma, Shape<Int<M>, Int<N>>{})).layout();
    const auto a = mma.make_fragment_A(partition_shape_A(mma, Shape<Int<M>, Int<4 * k>>{})).layout();
    for (int first_wave = 0; first_wave < 4; first_wave++) {
        for (int wave = first_wave; wave < first_wave + rows / 16; wave++) {
            const int named = our_lane(rows, first_wave, wave) << 21;
            SAME(our_lane(rows, first_wave, wave) / 32, wave % 4);
            for (int lane = 0, cell[2]; lane < 32; lane++) {
                const int thread = 32 * our_wave(rows, first_wave, wave) + lane;
                for (int i = 0; i < N / 2; i++) {
                    our_cell(dtype, M, N, false, thread, i, cell);
                    const int bit = 32 * d(make_coord(cell[0], cell[1]), 0, 0) - named;
                    SAME((bit_of<Read16, Read16::DstLayout>(lane, i % 16) + i / 16 * 32 * 32), bit);
                    SAME((bit_of<Write16, Write16::SrcLayout>(lane, i % 16) + i / 16 * 32 * 32), bit);
                    SAME((bit_of<Read4, Read4::DstLayout>(lane, i % 4) + i / 4 * 8 * 32), bit);
                }
                for (int i = 0; i < 16 * per_word; i++) {
                    const int word = i / per_word, within = i % per_word * 8 * sizeof(T);
                    our_cell(dtype, M, N, true, thread, i % (4 * per_word), cell);
                    const int bit = 8 * sizeof(T) * a(make_coord(cell[0], cell[1]), 0, word / 4) - named - within;
                    SAME((bit_of<Operand16, Operand16::SrcLayout>(lane, word)), bit);
                    SAME((bit_of<Operand4, Operand4::SrcLayout>(lane, word % 4) + word / 4 * 8 * 32), bit);
                }
            }
        }
    }
}

template <int M> using Bf16 = SM100_MMA_F16BF16_TS<bfloat16_t, bfloat16_t, float, M, 64, Major::K, Major::K>;

int main() {
    using e4m3 = float_e4m3_t;
    using e5m2 = float_e5m2_t;
    using bf16 = bfloat16_t;
    check_instruction<bf16, bf16, float, 128, 256>(TW_BF16, TW_BF16);
    check_instruction<bf16, bf16, float, 256, 192, Major::MN>(TW_BF16, TW_BF16);
    check_instruction<half_t, half_t, float, 64, 8, Major::K, Major::MN>(TW_F16, TW_F16);
    check_instruction<tfloat32_t, tfloat32_t, float, 128, 80>(TW_F32, TW_F32);
    check_instruction<e4m3, e5m2, float, 128, 16>(TW_F8E4M3, TW_F8E5M2);
    check_instruction<e5m2, e4m3, float, 256, 256>(TW_F8E5M2, TW_F8E4M3);
    check_instruction<int8_t, int8_t, int32_t, 128, 128>(TW_I8, TW_I8);
    check_scaled<e4m3, e5m2, float_ue8m0_t, 128, 48>(TW_KIND_MXF8, 0, 1, 3);
    check_scaled<float_e2m1_t, float_e2m1_t, float_ue8m0_t, 256, 256>(TW_KIND_MXF4, 1, 1, 2);
    check_scaled<float_e2m1_t, float_e2m1_t, float_ue4m3_t, 128, 128>(TW_KIND_NVF4, 1, 1, 0);
    for (int i = 0; i < 4 * 128; i++)
        SAME(TW_SCALES_OF_ROW(i / 4) + i % 4,
             cutlass::detail::Sm1xxBlockScaledBasicChunk<32>::SfAtom{}(i / 4, i % 4 * 32));

    check_tile<bf16, Major::K, UMMA::Layout_K_SW128_Atom<bf16>>(128);
    check_tile<bf16, Major::K, UMMA::Layout_K_SW64_Atom<bf16>>(64);
    check_tile<bf16, Major::K, UMMA::Layout_K_SW32_Atom<bf16>>(32);
    check_tile<bf16, Major::K, UMMA::Layout_K_INTER_Atom<bf16>>(16);
    check_tile<bf16, Major::MN, UMMA::Layout_MN_SW128_Atom<bf16>>(128);
    check_tile<bf16, Major::MN, UMMA::Layout_MN_SW64_Atom<bf16>>(64);
    check_tile<bf16, Major::MN, UMMA::Layout_MN_SW32_Atom<bf16>>(32);
    check_tile<int8_t, Major::K, UMMA::Layout_K_SW128_Atom<int8_t>>(128);
    check_tile<tfloat32_t, Major::K, UMMA::Layout_K_SW128_Atom<tfloat32_t>>(128);

    check_tensor_memory<Bf16<128>, bf16, 128, 64>(TW_BF16);
    check_tensor_memory<Bf16<64>, bf16, 64, 64>(TW_BF16);
    check_tensor_memory<SM100_MMA_F16BF16_2x1SM_TS<bf16, bf16, float, 256, 64, Major::K, Major::K>, bf16, 256, 64>(
        TW_BF16);
    check_tensor_memory<SM100_MMA_TF32_TS<tfloat32_t, tfloat32_t, float, 128, 64, Major::K, Major::K>, tfloat32_t, 128,
                        64>(TW_F32);
    check_tensor_memory<SM100_MMA_S8_TS<int8_t, int8_t, int32_t, 128, 64, Major::K, Major::K>, int8_t, 128, 64>(TW_I8);
    fprintf(stderr, "%ld checks against CuTe, %ld failures\n", checks, failures);
    return failures != 0;
}
