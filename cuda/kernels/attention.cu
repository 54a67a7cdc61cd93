// Attention over what attention_prepare.cu has stored, for heads of 64, 128 or 256. For each head:
//
//   (1) o = softmax(scale · q·Kᵀ) · V          over the keys that its block says, or that its window holds
//   (2) out = o ⊙ sigmoid(gate)                or o, in a layer without a gate
//
// A group of four warps takes one head of one block, and does (1) as in flash.cuh.
#include "attention.cuh"

namespace {

// The groups are query heads that share each load of their keys. A lone group with a small head takes
// few slots, so that several fit a processor.
constexpr int slots_for(bool hopper, int head, int groups) {
  if (head == 256) return hopper ? 7 - groups : 2;
  return groups == 1 ? 4 : 8;
}

template <bool Hopper, int Head, int Groups>
using Shared = Flash<Hopper, Head, Groups, slots_for(Hopper, Head, Groups), Hopper && Head <= 128 && Groups <= 2>;

template <class Keys, bool Hopper, int Head, int Groups>
__global__ __launch_bounds__(Shared<Hopper, Head, Groups>::kThreads, 1) void attend(S1qAttention args) {
  if constexpr (kHopperTarget || !Hopper) {
    int number = own_block(args), group = group_index();
    if (number == S1Q_NONE) return await_inputs();
    S1qBlock block = args.batch.blocks[number];
    // Where the groups do not divide a key head's query heads, the spare ones repeat the last and store nothing.
    int sharers = args.query_heads / args.kv_heads, sets = ceil_div(sharers, Groups);
    int kv_head = blockIdx.x / sets, first = blockIdx.x % sets * Groups;
    auto head_of = [&](int group) { return kv_head * sharers + min(first + group, sharers - 1); };
    Keys keys(args, block);
    auto& flash = shared_memory<Shared<Hopper, Head, Groups>>();
    flash.init();
    await_inputs();

    if (group == Groups) {
      flash.feed(
          keys.count, [&](int group) { return queries_of<Head>(args, number, head_of(group)); },
          [&](int tile) { return keys_of<Head>(args, block, keys.first + tile, kv_head); });
    } else {
      bool gated = Head == kGatedHead && args.gated;
      for (int line = group_thread() % 2; gated && line < Head / kTile; line += 2)
        prefetch_line(gate_at(args, block, group_thread() / 2, head_of(group) * Head) + line * kTile);
      // The products hide the softmax of the largest head, where slack would gain nothing.
      flash.attend(group, keys.count, args.scale, Head == 256 ? 0 : kSlack, keys.mask(args, block));
      if (first + group >= sharers) return;
      gated ? store_result<Head, true>(args, block, head_of(group) * Head, flash.queries[group])
            : store_result<Head, false>(args, block, head_of(group) * Head, flash.queries[group]);
    }
  }
}

template <class Keys, bool Hopper, int Head, int Groups>
void launch_attend(const Context& context, const S1qAttention& args) {
  using S = Shared<Hopper, Head, Groups>;
  int sets = args.kv_heads * ceil_div(args.query_heads / args.kv_heads, Groups);
  launch(context, attend<Keys, Hopper, Head, Groups>, {dim3(sets, args.batch.max_blocks), S::kThreads, sizeof(S)}, args);
}

// A short batch has a processor for every head, and lone groups with heads of 64 share a processor as well
// as a set would. The bits are the same with any number of groups.
template <class Keys, int Head>
void choose_groups(const Context& context, const S1qAttention& args) {
  if (!context.hopper) return launch_attend<Keys, false, Head, 1>(context, args);
  int sharers = args.query_heads / args.kv_heads;
  if (Head == 256 && 2 * lone_groups(args) <= context.processors) return launch_spread_attention(context, args);
  if (sharers > 1 && lone_groups(args) > context.processors) {
    if constexpr (Head == 128 && std::is_same_v<Keys, WholePrompt>) {
      return sharers % 3 ? launch_attend<Keys, true, Head, 2>(context, args)
                         : launch_attend<Keys, true, Head, 3>(context, args);
    } else if constexpr (Head == 256) {
      if (sharers % 2 == 0) return launch_attend<Keys, true, Head, 2>(context, args);
    }
  }
  launch_attend<Keys, true, Head, 1>(context, args);
}

}  // namespace

S1Q_ENTRY(attention, S1qAttention) {
  for_head_size(args, [&](auto head) {
    if constexpr (head == 512) {
      launch_wide_attention(context, args);
    } else {
      args.reach ? choose_groups<Window, head>(context, args) : choose_groups<WholePrompt, head>(context, args);
    }
  });
}
