// Checks Muster's signed heads and evidence with Go's own code for signed notes and Merkle trees. It follows
// docs/reference/formats.md, and shares nothing with Muster.
//
//	sumdb note KEY FILE      prints the text of a signed note
//	sumdb evidence KEY FILE  prints how many job leaves the file proves
package main

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type evidence struct {
	Head   string
	Proofs []struct {
		Record    []byte
		Path      tlog.RecordProof
		JobLeaves []struct {
			Index int64
			Leaf  []byte
			Path  tlog.RecordProof
		}
	}
}

func main() {
	verifier := must(note.NewVerifier(os.Args[2]))
	open := func(signed []byte) string { return must(note.Open(signed, note.VerifierList(verifier))).Text }
	file := must(os.ReadFile(os.Args[3]))
	if os.Args[1] == "note" {
		fmt.Print(open(file))
		return
	}

	var parsed evidence
	check(json.Unmarshal(file, &parsed))
	lines := strings.Split(open([]byte(parsed.Head)), "\n")
	base := must(strconv.ParseInt(strings.Split(lines[0], "/")[2], 10, 64))
	size := must(strconv.ParseInt(lines[1], 10, 64))
	root := must(tlog.ParseHash(lines[2]))
	proved := 0
	for _, proof := range parsed.Proofs {
		numbers, hashes := recordLeafFields(proof.Record)
		check(tlog.CheckRecord(proof.Path, size, root, numbers[1]-base-1, tlog.RecordHash(proof.Record)))
		for _, leaf := range proof.JobLeaves {
			check(tlog.CheckRecord(leaf.Path, numbers[4], hashes[5], leaf.Index, tlog.RecordHash(leaf.Leaf)))
			proved++
		}
	}
	fmt.Println(proved)
}

// recordLeafFields decodes a RecordLeaf, whose fields are all varints or hashes, by the fields' numbers.
func recordLeafFields(message []byte) (map[byte]int64, map[byte]tlog.Hash) {
	numbers := map[byte]int64{}
	hashes := map[byte]tlog.Hash{}
	for len(message) > 0 {
		tag := message[0]
		value, length := binary.Uvarint(message[1:])
		message = message[1+length:]
		if tag&7 == 0 {
			numbers[tag>>3] = int64(value)
		} else {
			hashes[tag>>3] = *(*tlog.Hash)(message[:value])
			message = message[value:]
		}
	}
	return numbers, hashes
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
