package crons

import (
	"strings"
	"testing"
	"time"

	"github.com/cairn-server/cairn/internal/fault"
)

func moment(t *testing.T, text string) time.Time {
	t.Helper()
	parsed, err := time.Parse("2006-01-02 15:04:05Z07:00", text)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func mustParse(t *testing.T, text, zone string) schedule {
	t.Helper()
	s, err := parseSchedule(text, zone)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestTicks(t *testing.T) {
	t.Parallel()
	const newYork, lordHowe = "America/New_York", "Australia/Lord_Howe"
	for _, tc := range []struct {
		name, schedule, zone string
		// moments are the start and the ticks that follow it.
		moments []string
	}{
		{"five fields", "*/20 9 * * *", "", []string{"2027-01-01 09:20:00Z", "2027-01-01 09:40:00Z", "2027-01-02 09:00:00Z"}},
		{"seconds first", "15,45 * * * * *", "", []string{"2027-01-01 09:00:14.9Z", "2027-01-01 09:00:15Z", "2027-01-01 09:00:45Z"}},
		{"descriptor in a zone", " @daily ", "Asia/Kathmandu", []string{"2027-01-01 00:00:00Z", "2027-01-02 00:00:00+05:45"}},
		{"day or weekday", "0 0 10 * mon", "", []string{"2027-01-05 00:00:00Z", "2027-01-10 00:00:00Z", "2027-01-11 00:00:00Z"}},
		{"leap days", "0 0 29 2 *", newYork, []string{"2092-03-01 00:00:00Z", "2096-02-29 00:00:00-05:00", "2104-02-29 00:00:00-05:00"}},
		{"last day of a leap year", "0 12 * * *", newYork, []string{"2040-12-30 12:00:00-05:00", "2040-12-31 12:00:00-05:00", "2041-01-01 12:00:00-05:00"}},

		{"back: daily runs once", "30 1 * * *", newYork, []string{"2027-11-07 00:00:00-04:00", "2027-11-07 01:30:00-04:00", "2027-11-08 01:30:00-05:00"}},
		{"back: asked in the repeat", "30 1 * * *", newYork, []string{"2027-11-07 01:10:00-05:00", "2027-11-08 01:30:00-05:00"}},
		{"back: just after the repeat", "0 2 * * *", newYork, []string{"2027-11-07 00:00:00-04:00", "2027-11-07 02:00:00-05:00"}},
		{"back: hourly keeps its pace", "@hourly", newYork, []string{"2027-11-07 00:30:00-04:00", "2027-11-07 01:00:00-04:00", "2027-11-07 01:00:00-05:00", "2027-11-07 02:00:00-05:00"}},
		{"back: minutes keep their pace", "* 0-5 * * *", newYork, []string{"2027-11-07 01:58:00-04:00", "2027-11-07 01:59:00-04:00", "2027-11-07 01:00:00-05:00", "2027-11-07 01:01:00-05:00"}},
		{"forward: daily runs after the gap", "30 2 * * *", newYork, []string{"2027-03-13 12:00:00Z", "2027-03-14 03:00:00-04:00", "2027-03-15 02:30:00-04:00"}},
		{"forward: asked a second before", "30 2 * * *", newYork, []string{"2027-03-14 01:59:59-05:00", "2027-03-14 03:00:00-04:00"}},
		{"forward: ticks in the gap are one", "0,30 2,3 * * *", newYork, []string{"2027-03-13 12:00:00Z", "2027-03-14 03:00:00-04:00", "2027-03-14 03:30:00-04:00"}},
		{"forward: hourly keeps its pace", "30 * * * *", newYork, []string{"2027-03-14 01:30:00-05:00", "2027-03-14 03:30:00-04:00"}},
		{"forward: minutes keep their pace", "* * * * *", newYork, []string{"2027-03-14 01:59:00-05:00", "2027-03-14 03:00:00-04:00", "2027-03-14 03:01:00-04:00"}},
		{"half an hour forward", "15 2 * * *", lordHowe, []string{"2027-10-03 00:00:00+10:30", "2027-10-03 02:30:00+11:00", "2027-10-04 02:15:00+11:00"}},
		{"half an hour back", "45 1 * * *", lordHowe, []string{"2027-04-04 00:00:00+11:00", "2027-04-04 01:45:00+11:00", "2027-04-05 01:45:00+10:30"}},
		{"no midnight", "@daily", "America/Sao_Paulo", []string{"2018-11-03 12:00:00Z", "2018-11-04 01:00:00-02:00", "2018-11-05 00:00:00-02:00"}},
		{"two midnights", "@daily", "America/Havana", []string{"2023-11-04 12:00:00Z", "2023-11-05 00:00:00-04:00", "2023-11-06 00:00:00-05:00"}},
		{"a day left out", "0 9 * * *", "Pacific/Apia", []string{"2011-12-29 09:00:00-10:00", "2011-12-31 00:00:00+14:00", "2011-12-31 09:00:00+14:00"}},
		{"an interval ignores clocks", "@every 24h", newYork, []string{"2027-03-13 12:00:00-05:00", "2027-03-14 13:00:00-04:00"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			s, now := mustParse(t, tc.schedule, tc.zone), moment(t, tc.moments[0])
			for _, want := range tc.moments[1:] {
				now = s.next(now, now)
				if !now.Equal(moment(t, want)) {
					t.Fatalf("tick = %s, want %s", now.In(s.zone), want)
				}
			}
		})
	}
}

func TestEveryDayHasOneTickOfADailySchedule(t *testing.T) {
	t.Parallel()
	for _, zone := range []string{"America/New_York", "Europe/Dublin", "Australia/Lord_Howe", "America/Santiago", "Africa/Casablanca", "Antarctica/Troll"} {
		for _, text := range []string{"0 0 * * *", "45 1 * * *", "0 2 * * *", "30 2 * * *", "30 23 * * *"} {
			s, now := mustParse(t, text, zone), moment(t, "2035-01-01 12:00:00Z")
			now = s.next(now, now)
			for range 7 * 366 {
				year, month, day := now.In(s.zone).Date()
				now = s.next(now, now)
				if want := time.Date(year, month, day+1, 0, 0, 0, 0, time.UTC).Format(time.DateOnly); now.In(s.zone).Format(time.DateOnly) != want {
					t.Fatalf("%q in %s: tick = %s, want one on %s", text, zone, now.In(s.zone), want)
				}
			}
		}
	}
}

func TestAnIntervalKeepsItsBeatWhenLate(t *testing.T) {
	t.Parallel()
	got := mustParse(t, "@every 1h", "").next(moment(t, "2027-01-01 09:10:00Z"), moment(t, "2027-01-03 12:30:07Z"))
	if !got.Equal(moment(t, "2027-01-03 13:10:00Z")) {
		t.Errorf("tick = %s", got)
	}
}

func TestSundayIsAlsoSeven(t *testing.T) {
	t.Parallel()
	for given, same := range map[string]string{
		"7": "0", "1,7": "0,1", "5-7": "0,5,6", "FRI-SUN": "0,5,6", "0-7": "0-6", "1-7/2": "0,1,3,5", "2-7/2": "2,4,6", "sun-sun": "0", "*/7": "0",
	} {
		if got, want := mustParse(t, "0 0 * * "+given, "").pattern.Dow, mustParse(t, "0 0 * * "+same, "").pattern.Dow; got != want {
			t.Errorf("weekdays of %s = %07b, want %07b", given, got, want)
		}
	}
}

func TestBadSchedulesAreRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ schedule, zone, want string }{
		{"", "", "schedule: expected five fields"},
		{"* * * * * * *", "", "got 7"},
		{"61 * * * *", "", "above maximum (59)"},
		{"* * * * 8", "", "above maximum"},
		{"*/0 * * * *", "", "step"},
		{"* * * * 1-7/0", "", "schedule: "},
		{"0 0 30 2 *", "", "never fire"},
		{"0 0 31 4,6 *", "", "never fire"},
		{", * * * * *", "", "not a list"},
		{"*-5 * * * *", "", "not a list"},
		{"\x00 * * * *", "", "schedule: "},
		{"TZ=", "", "field timezone"},
		{"CRON_TZ=UTC * * * * *", "", "field timezone"},
		{"@reboot", "", "unrecognized"},
		{"@every", "", "whole number of seconds"},
		{"@every -1h", "", "whole number of seconds"},
		{"@every 1500ms", "", "whole number of seconds"},
		{strings.Repeat("1,", 600) + "1 * * * *", "", "longer than"},
		{"@daily", "Mars/Olympus", "timezone: "},
		{"@daily", "Local", "timezone: "},
		{"@daily", "UTC\x00", "timezone: "},
	} {
		if _, err := parseSchedule(tc.schedule, tc.zone); !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%.30q in %q: error = %v, want %q", tc.schedule, tc.zone, err, tc.want)
		}
	}
}

func FuzzAScheduleIsRefusedOrTicks(f *testing.F) {
	for _, seed := range []string{"* * * * *", "*/5 1-3 2 29 feb 5-7/2", "@every 5s", "@weekly", "TZ="} {
		f.Add(seed, uint32(1_800_000_000))
	}
	f.Fuzz(func(t *testing.T, text string, seconds uint32) {
		now := time.Unix(int64(seconds), 0)
		if s, err := parseSchedule(text, "Australia/Lord_Howe"); err == nil && !s.next(now, now).After(now) {
			t.Errorf("tick = %s, want one after %s", s.next(now, now), now)
		}
	})
}
