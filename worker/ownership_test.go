package worker

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

const testPartitions = 64

func claimsOf(owners []int, self int) (claims []int) {
	for partition, owner := range owners {
		if owner == self {
			claims = append(claims, partition)
		}
	}
	return claims
}

// settle lets members act on each other's claims one at a time, in any order, as heartbeats make
// them. It returns how many partitions were taken on the way.
func settle(t *testing.T, random *rand.Rand, members []member) (taken int) {
	t.Helper()
	for round, changed := 0, true; changed; round++ {
		if round > 10 {
			t.Fatalf("the claims never settle: %v", members)
		}
		changed = false
		for _, i := range random.Perm(len(members)) {
			claims := claimsOf(assign(members, testPartitions), i)
			for _, partition := range claims {
				if !slices.Contains(members[i].claims, partition) {
					taken++
				}
			}
			changed = changed || !slices.Equal(claims, members[i].claims)
			members[i].claims = claims
		}
	}
	return taken
}

func checkBalance(t *testing.T, members []member) {
	t.Helper()
	var all []int
	for _, m := range members {
		all = append(all, m.claims...)
		if share := testPartitions / len(members); len(m.claims) < share || len(m.claims) > share+1 {
			t.Fatalf("%s owns %d partitions among %d workers", m.key, len(m.claims), len(members))
		}
	}
	if slices.Sort(all); len(all) != testPartitions || len(slices.Compact(all)) != testPartitions {
		t.Fatalf("not every partition has one owner: %v", members)
	}
}

func TestAJoinOrADrainMovesOneShare(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	members := []member{{key: "first"}}
	settle(t, random, members)
	for step := range 300 {
		share := 0
		if leaver := random.IntN(16); leaver < len(members) && len(members) > 1 {
			share = len(members[leaver].claims)
			members = slices.Delete(members, leaver, leaver+1)
		} else {
			members = append(members, member{key: fmt.Sprint("gpu-", step)})
			share = (testPartitions + len(members) - 1) / len(members)
		}
		if taken := settle(t, random, members); taken > share+testPartitions/10 {
			t.Fatalf("step %d moved %d partitions for a share of %d", step, taken, share)
		}
		checkBalance(t, members)
	}
}

func TestWorkersThatAllClaimEverythingSettle(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, count := range []int{2, 3, 4, 7, 16, 70} {
		members := make([]member, count)
		for i := range members {
			members[i] = member{fmt.Sprint("gpu-", i), claimsOf(make([]int, testPartitions), 0)}
		}
		settle(t, random, members)
		checkBalance(t, members)
	}
}

func TestEachPartitionHasAnOwnerAndTwoStandbys(t *testing.T) {
	members := []member{{key: "a"}, {key: "b"}, {key: "c"}, {key: "d"}, {key: "e"}}
	byPartition := make([][]int, testPartitions)
	for self := range members {
		for partition, rank := range ranks(members, self, testPartitions) {
			byPartition[partition] = append(byPartition[partition], rank)
		}
	}
	for partition, got := range byPartition {
		if slices.Sort(got); !slices.Equal(got, []int{rankOwner, 1, 2, rankNone, rankNone}) {
			t.Errorf("partition %d has the ranks %v", partition, got)
		}
	}
}
