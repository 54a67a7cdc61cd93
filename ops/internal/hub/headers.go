package hub

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// longestWait is well above the five minutes over which the hub counts requests.
const longestWait = time.Hour

// throttled is a refusal that says when to ask again.
type throttled struct {
	status error
	wait   time.Duration
}

func (t throttled) Error() string {
	return fmt.Sprintf("%v, and asks for a wait of %v; a token in HF_TOKEN raises its rate limit", t.status, t.wait.Round(time.Second))
}

// spentLimit is a limit with no request remaining, and the seconds until it resets: "api";r=0;t=55.
var spentLimit = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)

func demandedWait(response *http.Response) (wait time.Duration, demanded bool) {
	when := strings.TrimSpace(response.Header.Get("Retry-After"))
	spent := spentLimit.FindStringSubmatch(strings.Join(response.Header.Values("RateLimit"), ","))
	if spent != nil && response.StatusCode == http.StatusTooManyRequests {
		when = spent[1]
	}
	if seconds, err := strconv.ParseUint(when, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second, true
	}
	date, err := http.ParseTime(when)
	return max(0, time.Until(date)), err == nil
}

// link is one of a Link header's: <address>; rel="next".
var link = regexp.MustCompile(`(?i)<([^>]*)>[^<]*?;\s*rel\s*=\s*(?:"([^"]*)"|([^\s,;]+))`)

// nextPage is empty after the last page of a listing.
func nextPage(current string, header http.Header) (string, error) {
	for _, parts := range link.FindAllStringSubmatch(strings.Join(header.Values("Link"), ","), -1) {
		if !slices.Contains(strings.Fields(strings.ToLower(parts[2]+parts[3])), "next") {
			continue
		}
		page, _ := url.Parse(current) // It has just been requested.
		next, err := page.Parse(parts[1])
		if err != nil {
			return "", fmt.Errorf("the hub's link to the next page: %w", err)
		}
		// A mirror may pass on the hub's own link. The token must not leave HF_ENDPOINT.
		if next.Scheme != page.Scheme || next.Host != page.Host {
			page.RawQuery = next.RawQuery
			next = page
		}
		return next.String(), nil
	}
	return "", nil
}
