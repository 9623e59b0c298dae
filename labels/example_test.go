package labels_test

import (
	"fmt"
	"log"

	"github.com/nodecurator/nodecurator/labels"
)

func Example() {
	patch, err := labels.ParsePatch([]string{"rack=r4", "spare-"})
	if err != nil {
		log.Fatal(err)
	}
	node, err := patch.Apply(map[string]string{"cores": "64", "spare": "yes"})
	if err != nil {
		log.Fatal(err)
	}
	selector, err := labels.ParseSelector("rack in (r3,r4), cores>32, !spare")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(node, selector.Matches(node))
	// Output: map[cores:64 rack:r4] true
}

func ExampleValidate() {
	fmt.Println(labels.Validate("rack", "Row 4"))
	// Output: label "rack": value "Row 4" has a space at position 4; use letters, digits, '-', '_' or '.'
}
